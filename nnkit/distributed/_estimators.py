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

    The answers of `predict` and `transform` for a Dask array are Dask arrays.

    Parameters
    ----------
    n_clusters, init, n_init, max_iter, tol, label_tol, algorithm, random_state, verbose, copy_x
        As for `nnkit.KMeans`.
    metric : {"euclidean", "cosine", "geo_km", "haversine"}, default "euclidean"
        ``"manhattan"`` is refused for a Dask array, since medians need all their rows.
    n_jobs : int, optional
        The number of threads in each task; by default 1.

    Attributes
    ----------
    labels_ : Dask array of shape (n,)
        It stays on the workers, so compute it before the client closes.
    cluster_centers_, inertia_, n_iter_, n_features_in_, feature_names_in_
        As for `nnkit.KMeans`.

    References
    ----------
    Lloyd (1982). Least squares quantization in PCM. IEEE Transactions on Information Theory.

    Bahmani, Moseley, Vattani, Kumar and Vassilvitskii (2012). Scalable k-means++. Proceedings of
    the VLDB Endowment.

    Examples
    --------
    >>> import dask.array as da
    >>> import numpy as np
    >>> X = da.from_array(np.array([[0.0], [2.0], [10.0], [12.0]]), chunks=2)
    >>> model = KMeans(2, init=[[0], [10]]).fit(X)
    >>> model.cluster_centers_.tolist(), model.labels_.compute().tolist()
    ([[1.0], [11.0]], [0, 0, 1, 1])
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
            raise ValueError("metric='manhattan' needs a local array: medians need all their rows.")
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
    `score_samples` for a Dask array are Dask arrays.

    Parameters
    ----------
    n_components, whiten
        As for `nnkit.PCA`.
    n_jobs : int, optional
        The number of threads in each task; by default 1.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted for scikit-learn's sake. They change nothing.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_
        As for `nnkit.PCA`. They are NumPy arrays.
    noise_variance_, n_components_, n_samples_, n_features_in_, feature_names_in_
        As for `nnkit.PCA`.

    References
    ----------
    Pearson (1901). On lines and planes of closest fit to systems of points in space. Philosophical
    Magazine.

    Examples
    --------
    >>> import dask.array as da
    >>> import numpy as np
    >>> X = da.from_array(np.array([[10.0, 5.0], [12.0, 5.0], [14.0, 5.0]]), chunks=2)
    >>> PCA(1).fit(X).transform(X).compute().round(6).tolist()
    [[-2.0], [0.0], [2.0]]
    """
