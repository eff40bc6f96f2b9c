"""The local estimators, with their blocks on a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import dask

from nnkit._estimators.protocol import Estimator
from nnkit._names import public
from nnkit.cluster._kmeans import model as _kmeans
from nnkit.decomposition import _pca
from nnkit.distributed._blocks import DaskBlocks, require_open_client
from nnkit.distributed._seeding import ParallelStart

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._streaming import Blocks
    from nnkit.cluster._kmeans.blockwise import BlockwiseData
    from nnkit.cluster._kmeans.data import KMeansData


class _OnCluster(Estimator):
    def _split(self, X: Any, beside: float | None = None) -> Blocks | None:
        if not dask.is_dask_collection(X):
            return super()._split(X, beside)
        return DaskBlocks(X, self._team(), keep=beside is None, beside=beside or 0)


@public
class KMeans(_OnCluster, _kmeans.KMeans):
    """`nnkit.KMeans` for a Dask array, with the same parameters.

    From the same start it gives the local labels and centres. Each iteration sends the centres to
    the workers, and brings back only sums and counts. ``init="k-means++"`` stands for k-means||,
    which needs a few passes where k-means++ needs one for each centre. A seed gives the same
    start however the array is chunked.

    ``labels_`` is a Dask array, as are the answers of `predict` and `transform` for one.
    ``n_jobs`` is the number of threads in each task, by default 1. ``metric="manhattan"`` is
    refused, since medians need all their rows.
    """

    @property
    def labels_(self) -> Any:
        """The training rows' labels, which stay on the workers."""
        if "labels_" not in vars(self):
            raise AttributeError("This KMeans has no labels_ yet: call fit first.")
        advice = "Compute labels_ before the client closes, or call predict(X)."
        require_open_client(vars(self)["labels_"], "The labels", advice)
        return vars(self)["labels_"]

    @labels_.setter
    def labels_(self, labels: Any) -> None:
        vars(self)["labels_"] = labels

    def _training_data(self, X: ArrayLike, sample_weight: ArrayLike | None) -> KMeansData:
        if self._takes_medians() and dask.is_dask_collection(X):
            raise ValueError("metric must be 'euclidean' or 'cosine': medians need all their rows.")
        return super()._training_data(X, sample_weight)

    def _blockwise(self, blocks: Blocks, sample_weight: ArrayLike | None) -> BlockwiseData:
        if isinstance(blocks, DaskBlocks):
            return ParallelStart(blocks, self._metric, sample_weight)
        return super()._blockwise(blocks, sample_weight)

    def _warn_if_short(self, found: Any) -> None:
        if dask.is_dask_collection(found):
            self.labels_ = found.persist()  # which lets the workers drop the data
            found = dask.array.unique(self.labels_).compute()
        super()._warn_if_short(found)


@public
class PCA(_OnCluster, _pca.PCA):
    """`nnkit.PCA` for a Dask array, with the same parameters and, to rounding, the same answers.

    Only sums travel: a covariance matrix from each block or, for a few components of many
    columns, a thin product in each iteration. The answers of `transform`, `inverse_transform` and
    `score_samples` for a Dask array are Dask arrays. ``n_jobs`` is the number of threads in each
    task, by default 1.
    """
