"""UMAP (McInnes, Healy and Melville 2018)."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import least_squares

from nnkit._core.graphs.weights import row_sums
from nnkit._core.manifold.bandwidths import calibrate
from nnkit._core.manifold.layout import UmapLayout
from nnkit._names import public
from nnkit._progress import counted
from nnkit._validation import (
    check_count,
    check_flag,
    check_positive,
    check_real,
    check_share,
)
from nnkit.manifold._map import NeighbourMap, scaled_down
from nnkit.manifold._target import Target, check_target, fuzzy_union, supervised

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Seed
    from nnkit._estimators.copies import Distinct
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams

# Large maps gain next to nothing from the longer run.
_EPOCHS, _LARGE_EPOCHS, _LARGE_ROWS = 500, 250, 10_000
_START_SPREAD = 3
# Each point is repelled by consecutive points of a shuffled order. Reshuffling after this many
# epochs keeps the same points from always being sampled together.
_SHUFFLED_EVERY = 50
# A map is crowded if, after this share of the epochs, random pairs are more similar than this.
_SETTLED_SHARE, _CROWDED, _SAMPLE_PAIRS = 0.2, 0.05, 4096
_MOST_AUTO_STRENGTH = 2


@public
class UMAP(NeighbourMap):
    """Map rows to a few dimensions, by laying out a fuzzy graph of their neighbours.

    Parameters
    ----------
    n_neighbors : int, default 15
        It counts the row itself. More keeps more of the large-scale structure.
    n_components : int, default 2
    metric : str or callable, default "euclidean"
        Any of `knn`'s, or ``"precomputed"``.
    metric_kwds : dict, optional
        `knn`'s ``metric_params``, which may also hold ``"p"``.
    min_dist : float, default 0.1
        How close neighbours may pack, at most ``spread``.
    spread : float, default 1
        The distance over which similarity fades in the map.
    a, b : float, optional
        The similarity ``1 / (1 + a * r ** (2 * b))``, instead of the last two.
    n_epochs : int, optional
        By default 500, or 250 above 10,000 rows.
    learning_rate : float, default 1
    init : {"spectral", "pca", "random"} or array-like of shape (n, n_components)
        By default spectral, or PCA if the graph is in several parts.
    set_op_mix_ratio : float, default 1
        From an edge needing both its ends to list it (0), to either (1).
    local_connectivity : float, default 1
        The neighbours that have full weight, besides copies.
    repulsion_strength : float or "auto", default "auto"
        ``"auto"`` is 1, and rises to at most 2 if the map stays crowded, as those of short texts
        do. That keeps more of the true neighbours near.
    negative_sample_rate : int, default 5
        Repulsion is in proportion to the product of these two.
    target_metric : str or None, default "auto"
        How to read a ``y`` that is given to `fit`. ``"categorical"`` takes classes of any type,
        with -1 or a missing value for unlabelled. A metric, such as ``"l2"``, takes numbers, with
        NaN for unlabelled. ``"auto"`` is ``"l2"`` if ``y`` has fractions, and otherwise
        ``"categorical"``. None ignores ``y``.
    target_metric_kwds : dict, optional
        As ``metric_kwds``, for ``target_metric``.
    target_weight : float, default 0.5
        How far ``y`` parts neighbours that differ in it: from mildly (0) to wholly (1).
    random_state, n_jobs, verbose
        As for `KMeans`.
    low_memory, transform_seed
        Accepted for umap-learn's sake. They change nothing.

    Attributes
    ----------
    embedding_ : ndarray of float32, shape (n, n_components)
        Copies of a row share its place, and count once.
    graph_ : scipy.sparse.csr_array of shape (n, n)
        The fuzzy graph. A row's later copies are linked only to it.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    McInnes, L., Healy, J. and Melville, J. (2018). UMAP: uniform manifold approximation and
    projection for dimension reduction. arXiv:1802.03426.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> model = UMAP(random_state=0).fit(X)
    >>> model.embedding_.shape, model.transform(X[:3] + 0.1).shape
    ((100, 2), (3, 2))
    """

    _METRIC_OPTIONS = "metric_kwds"

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        metric: MetricLike = "euclidean",
        metric_kwds: MetricParams = None,
        *,
        min_dist: float = 0.1,
        spread: float = 1.0,
        a: float | None = None,
        b: float | None = None,
        n_epochs: int | None = None,
        learning_rate: float = 1.0,
        init: Any = "spectral",
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        repulsion_strength: float | str = "auto",
        negative_sample_rate: int = 5,
        target_metric: str | None = "auto",
        target_metric_kwds: MetricParams = None,
        target_weight: float = 0.5,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        low_memory: bool = True,
        transform_seed: int = 42,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.metric = metric
        self.metric_kwds = metric_kwds
        self.min_dist = min_dist
        self.spread = spread
        self.a = a
        self.b = b
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.init = init
        self.set_op_mix_ratio = set_op_mix_ratio
        self.local_connectivity = local_connectivity
        self.repulsion_strength = repulsion_strength
        self.negative_sample_rate = negative_sample_rate
        self.target_metric = target_metric
        self.target_metric_kwds = target_metric_kwds
        self.target_weight = target_weight
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.low_memory = low_memory
        self.transform_seed = transform_seed

    def _count_neighbours(self, n: int, n_distinct: int) -> int:
        if check_count(self.n_neighbors, "n_neighbors") < 2:
            raise ValueError("n_neighbors counts the row itself, so it must be at least 2.")
        check_share(self.set_op_mix_ratio, "set_op_mix_ratio")
        if self.n_epochs is not None and self.n_epochs != 0:
            check_count(self.n_epochs, "n_epochs")
        check_positive(self.learning_rate, "learning_rate", most=1e3)
        check_real(self.local_connectivity, "local_connectivity", 0)
        if self.repulsion_strength != "auto":
            check_real(self.repulsion_strength, "repulsion_strength", 0)
        check_real(self.negative_sample_rate, "negative_sample_rate", 0)
        check_flag(self.low_memory, "low_memory")
        check_real(self.transform_seed, "transform_seed", 0)
        self._unit = spread = check_positive(self.spread, "spread", 1e-6, 1e6)
        if check_real(self.min_dist, "min_dist", 0) > spread:
            raise ValueError(f"min_dist ({self.min_dist}) must be at most spread ({spread}).")
        if self.a is None and self.b is None:
            a, b = _fit_curve(self.min_dist / spread)
            self._curve = a / spread ** (2 * b), b
        else:
            self._curve = (
                check_positive(self.a, "a", 1e-6, 1e6),
                check_positive(self.b, "b", 0.1, 10),
            )
            self._unit = 1
        return min(
            math.ceil(scaled_down(min(self.n_neighbors, n) - 1, n, n_distinct)), n_distinct - 1
        )

    def _weights(self, distances: Doubles, new: bool) -> Floats:
        """Give full weight up to the nearest distinct rows, and a total of log2(n_neighbors)."""
        rows, k = np.arange(len(distances)), distances.shape[1]
        share, whole = math.modf(min(self.local_connectivity, k))
        place = np.count_nonzero(distances == 0, axis=1) + int(whole)
        below = np.where(whole, distances[rows, np.clip(place - 1, 0, k - 1)], 0)
        origins = below + share * (distances[rows, np.minimum(place, k - 1)] - below)
        return calibrate(distances, origins, math.log2(k + 1), self._team())

    def _check_target(self, y: Any, n: int) -> Target | None:
        check_share(self.target_weight, "target_weight")
        return check_target(y, n, self.target_metric, self.target_metric_kwds, self.n_jobs)

    def _symmetric(self, directed: Any, distinct: Distinct, target: Target | None) -> Any:
        links = fuzzy_union(directed, self.set_op_mix_ratio, self._team())
        if target is not None:
            links = supervised(links, distinct, target, self.target_weight, self._team())
        self.graph_ = distinct.full_graph(links)
        return links

    def _lay_out(self, graph: Any, order: Ids, start: Floats, rng: np.random.Generator) -> Floats:
        start = start * (_START_SPREAD if isinstance(self.init, str) else 1 / self._unit)
        # In umap-learn an edge is sampled from both ends, and each sample pulls both.
        # Attraction there is thus twice as strong, so repulsion is halved here to match.
        is_auto, team = self.repulsion_strength == "auto", self._team()
        strength = 1 if is_auto else float(self.repulsion_strength)
        push = min(strength * self.negative_sample_rate / 2, 1e6)
        strengths = (push * row_sums(graph, team)[order]).astype(np.float32)
        a, b = self._curve
        curve = a * self._unit ** (2 * b), b
        positions = start.astype(np.float32, order="C")
        layout = UmapLayout(graph, order, positions, *curve, strengths, team)
        usual = _EPOCHS if len(start) <= _LARGE_ROWS else _LARGE_EPOCHS
        n_epochs = usual if self.n_epochs is None else self.n_epochs
        seed = int(rng.integers(2**62))
        for epoch in counted(range(n_epochs), self.verbose, "UMAP"):
            if epoch % _SHUFFLED_EVERY == 0:
                shuffled = rng.permutation(len(start))
            if is_auto and epoch == math.ceil(_SETTLED_SHARE * n_epochs):
                strengths *= _auto_strength(layout.positions, *curve, rng)
            unbiased = math.sqrt(1 - 0.9 ** (epoch + 1)) / (1 - 0.5 ** (epoch + 1))
            rate = self.learning_rate * math.cos(math.pi / 2 * epoch / n_epochs) ** 2 * unbiased
            layout.move(shuffled, seed + epoch, rate)
        return np.asarray(layout.positions * np.float32(self._unit))


def _auto_strength(positions: Floats, a: float, b: float, rng: np.random.Generator) -> float:
    """Return how much more repulsion a map needs.

    Where neighbours' own neighbours lie in all directions, the edges draw all points into one ball.
    """
    ends = positions[rng.integers(len(positions), size=(2, _SAMPLE_PAIRS))]
    squares = np.square(ends[0] - ends[1]).sum(axis=1, dtype=np.float64)
    crowding = np.mean(1 / (1 + a * squares**b)) / _CROWDED
    # Crowding falls about as fast as repulsion rises. A lower power leaves the rate its effect.
    return float(np.clip(crowding**0.75, 1, _MOST_AUTO_STRENGTH))


@lru_cache
def _fit_curve(min_dist: float) -> tuple[float, float]:
    """Return the a and b whose curve is nearest to 1 up to `min_dist`, and exponential beyond."""
    r = np.linspace(0, 3, 300)[1:]
    wanted = np.exp(-np.maximum(r - min_dist, 0))
    a, b = least_squares(
        lambda ab: 1 / (1 + ab[0] * r ** (2 * ab[1])) - wanted, (1, 1), bounds=(0, 9)
    ).x
    return float(a), float(b)
