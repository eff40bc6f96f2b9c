"""What the clusterers around centres share: their starts, and the use of fitted centres."""

from __future__ import annotations

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from nnkit._estimators.centres import SparsePoints
from nnkit._estimators.protocol import Estimator, check_weights
from nnkit._metrics.metric import Metric, check_place_order
from nnkit._metrics.table import main_name, pole_of
from nnkit._progress import counted
from nnkit._streaming import Block, Blocks
from nnkit._validation import Columns, check_choice, check_companion, check_count
from nnkit.cluster._kmeans.blockwise import BlockReader, BlockwiseData, StreamedData, labels
from nnkit.cluster._kmeans.data import KMeansData, check_objective, root_of
from nnkit.metrics._distances import pairwise_distances

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit.cluster._kmeans.dense import DenseData


class CentreClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """A clustering of weighted rows around `n_clusters` centres, be they means or medoids."""

    n_clusters: int
    labels_: Ids

    def _warn_if_short(self, found: Ids) -> None:
        n_found = int(np.count_nonzero(np.bincount(found)))
        if n_found < self.n_clusters:
            warnings.warn(
                f"Only {n_found} distinct clusters were found, of n_clusters={self.n_clusters}. "
                "X may have fewer distinct points than that.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres."""
        raise NotImplementedError

    def transform(self, X: ArrayLike) -> Floats:
        """Return the distance from each row to each centre."""
        raise NotImplementedError

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Ids:
        """Fit, and return ``labels_``.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        ndarray of int64, shape (n,)
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Floats:
        """Fit, and return the distance from each row to each centre.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        ndarray of shape (n, n_clusters)
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)


class CentreModel(CentreClusterer):
    """A clustering that is fully described by its means or medians."""

    init: Any
    n_init: int | str
    max_iter: int
    verbose: int
    cluster_centers_: Doubles

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _takes_sparse(self) -> bool:
        return not pole_of(self.metric)

    def _takes_medians(self) -> bool:
        return main_name(self.metric) == "manhattan"

    def _training_points(self, X: ArrayLike, sample_weight: ArrayLike | None) -> DenseData:
        values, columns, _ = self._check_training(X, check_count(self.n_clusters, "n_clusters"))
        self._metric = check_objective(self.metric, columns.width)
        weights = check_weights(sample_weight, len(values))
        return BlockReader(self._metric)(Block(values, 0, weights, columns, self._team()))

    def _new_points(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> DenseData:
        block = self._new_block(X)
        weights = check_weights(sample_weight, len(block.values))
        return BlockReader(self._metric)(block._replace(weights=weights))

    def _blockwise(self, blocks: Blocks, sample_weight: ArrayLike | None) -> BlockwiseData:
        return StreamedData(blocks, self._metric, sample_weight)

    def _centres(self) -> Floats:
        """Validate and return `cluster_centers_`, which a user may have replaced since the fit."""
        self._check_fitted()
        columns = Columns(self.n_features_in_, self._column_names, self._magnitude)
        return check_companion(self.cluster_centers_, "cluster_centers_", columns, self._team())[0]

    def _count_starts(self, random_starts: int) -> int:
        named = isinstance(self.init, str)
        if named:
            check_choice(self.init, "init", ("k-means++", "random"))
        if isinstance(self.n_init, str):
            check_choice(self.n_init, "n_init", ("auto",))
            return random_starts if callable(self.init) or (named and self.init == "random") else 1
        n_init = check_count(self.n_init, "n_init")
        if named or callable(self.init) or n_init == 1:
            return n_init
        warnings.warn(
            f"init gives the centres, so there is one start and not n_init={n_init}.",
            RuntimeWarning,
            stacklevel=5,
        )
        return 1

    def _start(self, points: KMeansData, rng: np.random.Generator) -> Floats:
        k, d = int(self.n_clusters), points.values.shape[1]
        if isinstance(self.init, str):
            return points.start(k, self.init == "k-means++", rng)
        given = self.init
        if callable(given):
            given = given(points.values, k, random_state=np.random.RandomState(rng.integers(2**32)))
        columns = Columns(d, self._column_names, self._magnitude)
        start = check_companion(given, "init", columns, points.team, sparse=True)[0]
        check_place_order(self.metric, given, "init")
        points.metric.check(start, "init")
        if len(start) != k:
            raise ValueError(f"init has {len(start)} rows, but n_clusters is {k}.")
        return start.copy()

    def _progress(self, n: int) -> Iterable[int]:
        return counted(range(n), self.verbose, "k-means")

    def predict(self, X: ArrayLike) -> Ids:
        """Return the nearest centre to each row, and of equals the first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)
            Places must be dense.

        Returns
        -------
        ndarray of int64, shape (m,)
            Row numbers in ``cluster_centers_``.
        """
        centres = self._centres()
        return cast("Ids", self._by_rows(X, partial(labels, BlockReader(self._metric), centres)))

    def transform(self, X: ArrayLike) -> Floats:
        """Return the distance from each row to each centre.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)
            As for `predict`.

        Returns
        -------
        ndarray of shape (m, n_clusters)
            Distances under ``metric``. They are not squared.
        """
        centres, metric = self._centres(), root_of(self._metric)
        return cast("Floats", self._by_rows(X, partial(_distances, metric, centres)))

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the objective, for the rows of ``X`` and the fitted centres.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)
            As for `predict`.
        y : None
            Ignored.
        sample_weight : array-like of shape (m,), optional
            Each row's weight in the sum; by default 1.

        Returns
        -------
        float
            Minus the sum that ``inertia_`` is for the training rows. Higher is better.
        """
        blocks, centres = self._new_blocks(X), self._centres()
        if blocks is not None:
            return -self._blockwise(blocks, sample_weight).objective(centres)
        return -self._new_points(X, sample_weight).labelled(centres)[1]


def _distances(metric: str, centres: Floats, block: Block) -> Floats:
    if block.columns.is_sparse and metric != "manhattan":
        rule = Metric(metric, 2, block.columns.width)
        points, centres = (rule.points(rows, "X", block.team) for rows in (block.values, centres))
        return SparsePoints(points, rule, block.team).distances(centres)
    return pairwise_distances(block.values, centres, metric=metric, n_jobs=block.team.n_jobs)
