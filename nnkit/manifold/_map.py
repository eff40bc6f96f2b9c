"""What t-SNE and UMAP share: their graph, and placing new rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nnkit._core.manifold.settle import settled
from nnkit._core.runtime.arrays import put, take
from nnkit._core.runtime.sort import stable_order
from nnkit._estimators.distinct_graph import distinct_graph
from nnkit._estimators.protocol import DistanceEstimator, all_or_nothing
from nnkit._metrics.dataset import Dataset, in_batches
from nnkit._metrics.gaps import require_neighbours
from nnkit._validation import as_public, check_choice, check_count, check_seed, check_table
from nnkit.index._auto import knn
from nnkit.manifold._start import start_of

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Seed
    from nnkit._estimators.copies import Distinct
    from nnkit.index._graph import KnnGraph
    from nnkit.manifold._target import Target

# Rows are ordered in this many strips of the starting map, each about one neighbourhood wide.
_N_STRIPS = 16
# Each run of this many is then ordered by its numbers of edges. Longer runs need less padding, and
# stay less in the cache. Rows with this many times the usual number go apart, to pad no others.
_RUN_ROWS, _HUB = 256, 4
# Neighbours of new rows that are held at once.
_BATCH_VALUES = 1 << 22


class NeighbourMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DistanceEstimator):
    """A map in which points at distance r have a similarity of 1 / (1 + a r ** 2b)."""

    n_components: int
    init: Any
    random_state: Seed
    embedding_: Floats
    _curve: tuple[float, float]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def _count_neighbours(self, n: int, n_distinct: int) -> int:
        """Validate the parameters, and return how many distinct rows each row attends to."""
        raise NotImplementedError

    def _weights(self, distances: Doubles, new: bool) -> Floats:
        """Weigh each row's neighbours."""
        raise NotImplementedError

    def _check_target(self, y: Any, n: int) -> Target | None:
        """Validate `y`, if this map is guided by it."""
        return None

    def _symmetric(self, directed: Any, distinct: Distinct, target: Target | None) -> Any:
        raise NotImplementedError

    def _lay_out(self, graph: Any, order: Ids, start: Floats, rng: np.random.Generator) -> Floats:
        """Return the map. It and `start` have the graph's vertices in this order."""
        raise NotImplementedError

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, *, graph: KnnGraph | None = None) -> Self:
        """Map the rows of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : array-like of shape (n,) or (n, n_outputs), optional
            Classes or numbers that guide `UMAP`: see its ``target_metric``. `TSNE` ignores it.
        graph : KnnGraph, optional
            The neighbours of ``X`` from `knn_graph`, which spare the search.

        Returns
        -------
        self
        """
        check_count(self.n_components, "n_components", 10_000)
        data, rng = self._check_data(X, 2), np.random.default_rng(check_seed(self.random_state))
        n, seed = data.n_rows, int(rng.integers(2**63))
        k, given = self._count_neighbours(n, n), self._given_start(n)
        target = self._check_target(y, n)
        found = distinct_graph(data, k, graph, self._team(), seed, self._verbose())
        distinct = found.distinct
        self._k = self._count_neighbours(n, max(len(distinct.rows), 2))
        found = found.first(self._k)
        directed = found.weighted(self._weights(found.distances, False))
        del found
        links = self._symmetric(directed, distinct, target)
        del directed
        start = (
            start_of(self.init, self.n_components, data, distinct, links, rng, self._team())
            if given is None
            else given[distinct.rows]
        )
        team = self._team()
        order = _layout_order(start, np.diff(links.indptr), team)
        laid = self._lay_out(links, order, take(start, order, team), rng)
        self.embedding_ = take(put(np.empty_like(laid), order, laid, team), distinct.places, team)
        self._points, self._metric = None, None
        if isinstance(data, Dataset):
            self._points, self._metric = as_public(data.kept()), data.metric
        return self

    def fit_transform(self, X: Any, y: Any = None, *, graph: KnnGraph | None = None) -> Floats:
        """Map the rows of ``X``, and return a copy of ``embedding_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d), or (n, n) if precomputed
        y : array-like of shape (n,) or (n, n_outputs), optional
            Classes or numbers that guide `UMAP`: see its ``target_metric``. `TSNE` ignores it.
        graph : KnnGraph, optional
            The neighbours of ``X`` from `knn_graph`, which spare the search.

        Returns
        -------
        ndarray of float32, shape (n, n_components)
        """
        return self.fit(X, y, graph=graph).embedding_.copy()

    def _given_start(self, n: int) -> Floats | None:
        if isinstance(self.init, str):
            check_choice(self.init, "init", ("pca", "spectral", "random"))
            return None
        start, columns, _ = check_table(self.init, "init", self._team())
        if start.shape != (n, self.n_components):
            raise ValueError(f"init must have shape {(n, self.n_components)}, not {start.shape}.")
        if columns.magnitude > 1e6:
            raise ValueError("init has coordinates beyond 1e6. Rescale it.")
        return start.astype(np.float64)

    def transform(self, X: Any) -> Floats:
        """Place each row where its neighbours among the training rows pull it.

        The map does not change, and no row's place depends on the others in ``X``. A row that
        equals a training row gets that row's place.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d), or (m, n) if precomputed

        Returns
        -------
        ndarray of float32, shape (m, n_components)
        """
        self._check_fitted()
        if self._points is None or self._metric is None:
            matrix = self._check_new_distances(X)
            return self._place(*matrix.nearest(self._k, False, self._team()))
        values, metric, queries = self._points, self._metric, self._check_new(X)[0]
        places: list[Floats] = []
        for Q in in_batches(queries, _BATCH_VALUES // self._k):
            found = knn(values, Q, k=self._k, n_jobs=self.n_jobs, **metric.options)
            require_neighbours(found.distances, sum(map(len, places)) + np.arange(Q.shape[0]))
            places.append(self._place(*found))
        return np.vstack(places)

    def _place(self, distances: Doubles, rows: Ids) -> Floats:
        weights = self._weights(distances, True)
        places = settled(self.embedding_, rows, weights, *self._curve, self._team())
        return np.where(
            distances[:, :1] > 0, places.astype(np.float32), self.embedding_[rows[:, 0]]
        )


def _layout_order(start: Floats, degrees: Ids, team: Team) -> Ids:
    """Return an order in which consecutive rows start close together, and have as many edges."""
    places, n = np.arange(len(start)), len(start)
    across, along = (stable_order(np.array(x, np.float64), team) for x in start.T[:2][[0, -1]])
    strips = put(np.empty_like(places), across, places * _N_STRIPS // n, team)
    order = along[stable_order(strips[along], team)]
    degrees = degrees[order]
    runs = np.where(degrees > _HUB * degrees.mean(), 0, 1 + places // _RUN_ROWS)
    return order[stable_order(runs * n - degrees, team)]


def scaled_down(wanted: float, n: int, n_distinct: int) -> float:
    """Shrink a neighbourhood that was chosen for n rows, if it would span most distinct ones."""
    return min(wanted, max(wanted * (n_distinct / n), (n_distinct - 1) / 3, 1))
