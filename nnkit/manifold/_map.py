"""What t-SNE and UMAP share: their graph, and placing new rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nnkit._estimators.distinct_graph import distinct_graph
from nnkit._estimators.protocol import DistanceEstimator, all_or_nothing
from nnkit._linalg.laplacian import renumbered
from nnkit._metrics.dataset import Dataset, in_batches
from nnkit._metrics.gaps import require_neighbours
from nnkit._validation import as_public, check_choice, check_count, check_seed, check_table
from nnkit.index._auto import knn
from nnkit.manifold._start import start_of

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Seed
    from nnkit._estimators.copies import Distinct
    from nnkit.index._graph import KnnGraph
    from nnkit.manifold._target import Target

# Rows are ordered in this many strips of the starting map, each about one neighbourhood wide.
_N_STRIPS = 16
# A new row tries its nearest few neighbours' places, and settles from the best.
_PLACES_TRIED, _SETTLING_STEPS = 4, 10
_BATCH_VALUES = 1 << 18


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

    def _lay_out(self, graph: Any, start: Floats, rng: np.random.Generator) -> Floats:
        """Return the map."""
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
        order = _in_strips(start)
        links = renumbered(links, order)
        self.embedding_ = self._lay_out(links, start[order], rng)[
            np.argsort(order)[distinct.places]
        ]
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
        for Q in in_batches(queries, 16 * _BATCH_VALUES // self._k):
            found = knn(values, Q, k=self._k, n_jobs=self.n_jobs, **metric.options)
            require_neighbours(found.distances, sum(map(len, places)) + np.arange(Q.shape[0]))
            places.append(self._place(*found))
        return np.vstack(places)

    def _place(self, distances: Doubles, rows: Ids) -> Floats:
        places, weights = self.embedding_[rows[:, 0]], self._weights(distances, True)
        new = np.flatnonzero(distances[:, 0] > 0)
        for batch in np.array_split(new, len(new) * self._k * places.shape[1] // _BATCH_VALUES + 1):
            anchors = np.ascontiguousarray(self.embedding_.T[:, rows[batch]], np.float64)
            places[batch] = _settle(anchors, weights[batch], *self._curve).T
        return places


def _in_strips(start: Floats) -> Ids:
    """Return an order in which rows that start close together are close in memory too."""
    n = len(start)
    across = np.argsort(start[:, 0], kind="stable")
    return across[np.lexsort((start[across, :2][:, -1], np.arange(n) * _N_STRIPS // n))]


def scaled_down(wanted: float, n: int, n_distinct: int) -> float:
    """Shrink a neighbourhood that was chosen for n rows, if it would span most distinct ones."""
    return min(wanted, max(wanted * (n_distinct / n), (n_distinct - 1) / 3, 1))


def _settle(anchors: Floats, weights: Floats, a: float, b: float) -> Floats:
    """Minimise sum(w log(1 + a r ** 2b)) by reweighted means. `anchors` is (d, rows, k)."""

    def squares(places: Floats) -> Floats:
        return np.asarray(sum(np.square(anchors - places[..., None])))

    tried = anchors[..., :_PLACES_TRIED].transpose(2, 0, 1)
    costs = [(weights * np.log1p(a * squares(places) ** b)).sum(axis=1) for places in tried]
    places: Floats = anchors[:, np.arange(len(weights)), np.argmin(costs, axis=0)]
    for _ in range(_SETTLING_STEPS):
        softened = squares(places) + 0.1 * a ** (-1 / b)  # keeps the pull finite at r = 0
        pulls = weights / (softened + softened ** (1 - b) / a)
        places = (anchors * pulls).sum(axis=2) / pulls.sum(axis=1)
    return places
