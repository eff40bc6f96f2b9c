"""Estimators that keep an index of their training rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.sparse import csr_array

from nnkit._core.runtime.objects import as_arrays
from nnkit._engines import radius as radius_search
from nnkit._engines.choice import allows_tree, lasting_engine
from nnkit._engines.ivf.engine import IVFEngine
from nnkit._engines.kdtree import TreeEngine
from nnkit._engines.lsh.engine import HashEngine
from nnkit._engines.precomputed import Precomputed
from nnkit._engines.restoring import restore_engine
from nnkit._engines.results import Neighbors, RadiusNeighbors, check_k
from nnkit._engines.scans import scan_engine
from nnkit._estimators.holders import held_rows, probe
from nnkit._estimators.protocol import DistanceEstimator
from nnkit._estimators.sparse_interface import configured
from nnkit._pickling import Parts
from nnkit._validation import (
    as_dense,
    as_given,
    as_sparse,
    check_choice,
    check_count,
    check_radii,
    check_real,
    is_sparse,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats
    from nnkit._engines.protocol import Engine
    from nnkit._metrics.dataset import Dataset

_APPROXIMATE = ("ivf", "lsh")
ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree", *_APPROXIMATE)
# An estimator has no parameters for these, so that its clones are alike.
_IVF_RECALL, _LSH_RECALL, _SEED = 0.95, 0.9, 0
# As a share of the farthest neighbour's distance, this covers another library's float32.
_PEER_ROUNDING = 1e-3


class IndexedEstimator(DistanceEstimator):
    """Fits an engine, or else keeps precomputed distances, and searches either."""

    _PARTS: ClassVar[Parts] = {"_engine": restore_engine, "_distances": Precomputed.restore}

    algorithm: str
    leaf_size: int
    _engine: Engine | None
    _distances: Precomputed | None

    def _takes_sparse(self) -> bool:
        return super()._takes_sparse() and self.algorithm not in _APPROXIMATE

    def _fit_index(self, X: ArrayLike, k: int, least_rows: int = 1) -> Dataset | Precomputed:
        """Index X for searches of about k neighbours, and return it validated."""
        algorithm = check_choice(self.algorithm, "algorithm", ALGORITHMS)
        check_count(self.leaf_size, "leaf_size")
        self.effective_metric_params_: dict[str, Any] = {}
        rows = held_rows(X)
        dataset = self._check_data(rows, least_rows, own=True)
        self.n_samples_fit_ = dataset.n_rows
        if isinstance(dataset, Precomputed):
            if algorithm not in ("auto", "brute"):
                raise ValueError(f"algorithm={algorithm!r} cannot search precomputed distances.")
            self._engine, self._distances, self.effective_metric_ = None, dataset, "precomputed"
            return dataset

        if algorithm == "ivf":
            self._engine = IVFEngine(dataset, _IVF_RECALL, _SEED)
        elif algorithm == "lsh":
            self._engine = HashEngine(dataset, _LSH_RECALL, None, None, _SEED)
        elif algorithm == "auto":
            self._engine = lasting_engine(dataset, k)
        elif algorithm.endswith("tree") and allows_tree(dataset):
            self._engine = TreeEngine(dataset)
        else:
            self._engine = scan_engine(dataset)
        self._distances, self.effective_metric_ = None, dataset.metric.given
        self.effective_metric_params_ = dataset.metric.options["metric_params"]
        if dataset.metric.record.takes_p:
            self.effective_metric_params_["p"] = dataset.metric.p
        if rows is not X:
            self._require_metric_of(X, rows, self._engine)
        return dataset

    def _require_metric_of(self, holder: Any, rows: Any, engine: Engine) -> None:
        """Refuse a holder of these rows that measures them otherwise than the engine does."""
        n = self.n_samples_fit_
        for row in {0, n // 2, n - 1}:
            theirs, found = probe(holder, rows[row : row + 1], n)
            query, allowed = self._queries(engine, rows[row : row + 1]), np.zeros(n, bool)
            allowed[found] = True
            ours = engine.nearest(query, len(found), allowed=allowed).distances[0]
            if not np.allclose(theirs, ours, 0, _PEER_ROUNDING * np.abs(ours).max()):
                raise ValueError(
                    f"X is a {type(holder).__name__} whose distances are not those of "
                    f"metric={self.effective_metric_!r}. Give the same metric, p and metric_params."
                )

    def _training_rows(self) -> Any:
        """Return what was fitted, perhaps as a view."""
        if self._engine is None:
            return self._given_distances(None).matrix()
        return self._engine.rows_at(slice(None))

    def _queries(self, engine: Engine, X: ArrayLike | None) -> Floats | None:
        """Validate and embed any new rows, and set the engine to today's `n_jobs`."""
        engine.team.n_jobs = self._team().n_jobs
        if X is None:
            return None
        values = self._check_new(X)[0]
        if is_sparse(values) != engine.columns.is_sparse:
            values = (as_dense if is_sparse(values) else as_sparse)(as_given(values, False), "X")
        return engine.metric.points(values, "X", engine.team)

    def _given_distances(self, X: ArrayLike | None) -> Precomputed:
        assert self._distances is not None
        return self._distances if X is None else self._check_new_distances(X)

    def _nearest(self, X: ArrayLike | None, k: int) -> Neighbors:
        self._check_fitted()
        engine, k, n = self._engine, check_count(k, "n_neighbors"), self.n_samples_fit_
        if k > n - (X is None):
            raise ValueError(
                f"n_neighbors is {k}, but the model was fitted on only n_samples = "
                f"{n}{', and each leaves itself out' if X is None else ''}."
            )
        if engine is None:
            return self._given_distances(X).nearest(k, X is None, self._team())
        queries = self._queries(engine, X)
        check_k(k, n, n if queries is None else len(queries), X is None)
        return engine.nearest(queries, k)

    def _within(self, X: ArrayLike | None, r: ArrayLike) -> RadiusNeighbors:
        self._check_fitted()
        if (engine := self._engine) is None:
            found = self._given_distances(X).within(r)
        else:
            queries = self._queries(engine, X)
            queries = engine.points() if queries is None else queries
            found = radius_search.within(engine, queries, check_radii(r, len(queries)))
        if X is not None:
            return found
        others = found.indices != np.repeat(np.arange(len(found)), np.diff(found.offsets))
        offsets = np.append(0, np.cumsum(others))[found.offsets]
        return RadiusNeighbors(offsets, found.distances[others], found.indices[others])

    def _neighbourhoods(self, X: ArrayLike | None) -> Neighbors | RadiusNeighbors:
        """Search as the estimator's own parameters say."""
        raise NotImplementedError

    def _graph(self, found: RadiusNeighbors, mode: str) -> Any:
        edges = found.distances if mode == "distance" else np.ones(len(found.indices))
        shape = len(found), self.n_samples_fit_
        return configured(csr_array((edges, found.indices, found.offsets), shape))


def end_to_end(found: Neighbors) -> RadiusNeighbors:
    """Return k neighbours for each query in the form that radius searches give."""
    m, k = found.indices.shape
    offsets = np.arange(m + 1, dtype=np.int64) * k
    return RadiusNeighbors(offsets, found.distances.ravel(), found.indices.ravel())


def check_mode(mode: str) -> str:
    """Validate what a graph's edges hold."""
    return check_choice(mode, "mode", ("connectivity", "distance"))


class KNeighborsSearch(IndexedEstimator):
    """Searches for a number of neighbours."""

    n_neighbors: Any

    def _default_k(self) -> int:
        return check_count(self.n_neighbors, "n_neighbors")

    def _distance_user(self) -> str | None:
        # Only a learner has weights, and all that it asks of its neighbours is their order.
        if not hasattr(self, "weights"):
            return super()._distance_user()
        is_inverse = isinstance(self.weights, str) and self.weights == "distance"
        return "weights='distance'" if is_inverse else None

    def _neighbourhoods(self, X: ArrayLike | None) -> Neighbors | RadiusNeighbors:
        self._check_fitted()
        return self._nearest(X, self._default_k())

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Find the nearest training rows, in order of distance and then of row.

        Parameters
        ----------
        X : array-like of shape (m, d), or (m, n) if precomputed, optional
            By default the training rows, each leaving itself out.
        n_neighbors : int, optional
            By default, the estimator's.
        return_distance : bool, default True
            If False, return only the indices.

        Returns
        -------
        distances : ndarray of shape (m, n_neighbors)
            Only with ``return_distance``.
        indices : ndarray of shape (m, n_neighbors)
        """
        self._check_fitted()
        found = self._nearest(X, self._default_k() if n_neighbors is None else n_neighbors)
        return found if return_distance else found.indices

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a sparse matrix.

        Parameters
        ----------
        X, n_neighbors
            As for `kneighbors`.
        mode : {"connectivity", "distance"}, default "connectivity"
            Whether entries are ones or distances.

        Returns
        -------
        sparse matrix of shape (m, n)
            A row for each query, and a column for each training row.
        """
        check_mode(mode)
        return self._graph(end_to_end(self.kneighbors(X, n_neighbors)), mode)


class RadiusSearch(IndexedEstimator):
    """Searches within a radius."""

    radius: float

    def _default_radius(self) -> float:
        return check_real(self.radius, "radius", 0)

    def _neighbourhoods(self, X: ArrayLike | None) -> Neighbors | RadiusNeighbors:
        return self._within(X, self._default_radius())

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius, boundary included.

        Parameters
        ----------
        X : array-like of shape (m, d), or (m, n) if precomputed, optional
            By default the training rows, each leaving itself out.
        radius : float or array-like of shape (m,), optional
            By default, the estimator's.
        return_distance : bool, default True
            If False, return only the indices.
        sort_results : bool, default False
            Either way, results are in order of distance and then of row.

        Returns
        -------
        distances : ndarray of m arrays
            Only with ``return_distance``.
        indices : ndarray of m arrays
        """
        found = self._within(X, self._default_radius() if radius is None else radius)
        indices = as_arrays(found.offsets, found.indices)
        return (as_arrays(found.offsets, found.distances), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a sparse matrix.

        Parameters
        ----------
        X, radius, sort_results
            As for `radius_neighbors`.
        mode : {"connectivity", "distance"}, default "connectivity"
            Whether entries are ones or distances.

        Returns
        -------
        sparse matrix of shape (m, n)
            A row for each query, and a column for each training row.
        """
        check_mode(mode)
        return self._graph(
            self._within(X, self._default_radius() if radius is None else radius), mode
        )
