"""t-SNE (van der Maaten and Hinton 2008; van der Maaten 2014)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.graphs.mirror import symmetrised
from nnkit._core.graphs.weights import row_entropies
from nnkit._core.manifold.bandwidths import calibrate
from nnkit._core.manifold.layout import TsneLayout
from nnkit._core.manifold.repulsion import Repulsion
from nnkit._names import public
from nnkit._progress import counted
from nnkit._validation import check_choice, check_count, check_positive, check_real, check_share
from nnkit.manifold._map import NeighbourMap, scaled_down

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Seed
    from nnkit._estimators.copies import Distinct
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams

_EARLY_ITERATIONS, _CHECKED_EVERY = 250, 25
_MOMENTUM = 0.8
_START_SPREAD = 1e-4
# Up to this many rows, summing every pair costs little more than a tree does.
_EXACT_ROWS = 1500
# A new row follows fewer neighbours than the fit did, so that it lands among the nearest.
_NEW_PERPLEXITY = 5


@public
class TSNE(NeighbourMap):
    """Map rows to two or three dimensions, so that neighbours stay together.

    Parameters
    ----------
    n_components : {1, 2, 3}, default 2
    perplexity : float, default 30
        About how many neighbours each row attends to. It must be below the number of rows.
    early_exaggeration : float, default 12
        How much harder neighbours pull in the first 250 iterations.
    learning_rate : float or "auto", default "auto"
        ``"auto"`` is the number of rows over four times the current exaggeration.
    max_iter : int, default 750
        At least 250.
    n_iter_without_progress : int, default 300
    min_grad_norm : float, default 1e-7
        Either of these can end the fit early, after the exaggeration.
    metric, metric_params
        As for `DBSCAN`.
    init : {"pca", "spectral", "random"} or array-like of shape (n, n_components), default "pca"
        Precomputed distances, ``"nan_euclidean"`` and ``"gower"`` have no principal components, and
        start from the spectrum.
    method : {"barnes_hut", "exact"}, default "barnes_hut"
        ``"exact"`` takes all pairs, in quadratic time and memory.
    angle : float, default 0.5
        A group of points that looks narrower than this repels as one.
    random_state, n_jobs, verbose
        As for `KMeans`.

    Attributes
    ----------
    embedding_ : ndarray of float32, shape (n, n_components)
        Copies of a row share its place, and count once.
    kl_divergence_ : float
    learning_rate_ : float
        That of the last iteration.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    van der Maaten, L. and Hinton, G. (2008). Visualizing data using t-SNE. Journal of Machine
    Learning Research 9.

    van der Maaten, L. (2014). Accelerating t-SNE using tree-based algorithms. Journal of Machine
    Learning Research 15.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> model = TSNE(perplexity=10, random_state=0).fit(X)
    >>> model.embedding_.shape, model.transform(X[:3] + 0.1).shape
    ((100, 2), (3, 2))
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int = 750,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: MetricLike = "euclidean",
        metric_params: MetricParams = None,
        init: Any = "pca",
        method: str = "barnes_hut",
        angle: float = 0.5,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric = metric
        self.metric_params = metric_params
        self.init = init
        self.method = method
        self.angle = angle
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _count_neighbours(self, n: int, n_distinct: int) -> int:
        check_count(self.n_components, "n_components", 3)
        check_positive(self.early_exaggeration, "early_exaggeration", 1, 1e6)
        if self.learning_rate != "auto":
            check_positive(self.learning_rate, "learning_rate", most=1e15)
        if check_count(self.max_iter, "max_iter") < _EARLY_ITERATIONS:
            raise ValueError(f"max_iter must be at least {_EARLY_ITERATIONS}, not {self.max_iter}.")
        check_real(self.n_iter_without_progress, "n_iter_without_progress", -1)
        check_real(self.min_grad_norm, "min_grad_norm", 0)
        check_share(self.angle, "angle")
        self._perplexity, self._curve = check_positive(self.perplexity, "perplexity"), (1, 1)
        if self._perplexity >= n:
            raise ValueError(f"perplexity ({self.perplexity}) must be less than n_samples ({n}).")
        exact = check_choice(self.method, "method", ("barnes_hut", "exact")) == "exact"
        self._perplexity = scaled_down(self._perplexity, n, n_distinct)
        return n_distinct - 1 if exact else min(max(int(3 * self._perplexity), 1), n_distinct - 1)

    def _weights(self, distances: Doubles, new: bool) -> Floats:
        perplexity = min(self._perplexity, _NEW_PERPLEXITY if new else math.inf)
        return calibrate(distances, None, perplexity, self._team())

    def _symmetric(self, directed: Any, distinct: Distinct, target: object) -> Any:
        return symmetrised(directed, 0.5 / directed.shape[0], 0, self._team(), overwrite=True)

    def _lay_out(self, graph: Any, order: Ids, start: Floats, rng: np.random.Generator) -> Floats:
        n, team = len(start), self._team()
        start = start * (_START_SPREAD if isinstance(self.init, str) else 1)
        layout = TsneLayout(graph, order, start.astype(np.float32, order="C"), team)
        exact = self.method == "exact" or n <= _EXACT_ROWS
        repulsion = Repulsion(0 if exact else self.angle, team)

        def move(exaggeration: float, rate: float, momentum: float, measures: bool) -> Any:
            normaliser = max(repulsion.evaluate(layout.positions, layout.pushes), 1e-6)
            measured = layout.move(exaggeration, normaliser, rate, momentum, measures)
            return measures and (measured[0] + math.log(normaliser), measured[1])

        least, best_step = math.inf, 0
        for step in counted(range(1, self.max_iter + 1), self.verbose, "t-SNE"):
            early, checks = step <= _EARLY_ITERATIONS, step % _CHECKED_EVERY == 0
            exaggeration = self.early_exaggeration if early else 1
            auto = self.learning_rate == "auto"
            self.learning_rate_ = n / (4 * exaggeration) if auto else float(self.learning_rate)
            measured = move(exaggeration, self.learning_rate_, _MOMENTUM, checks and not early)
            if checks and early:
                _keep_from_collapsing(layout)
            elif checks:
                least, best_step = min((least, best_step), (measured[0], step))
                stalled = step - best_step > self.n_iter_without_progress
                if stalled or measured[1] <= self.min_grad_norm:
                    break

        entropy = float(row_entropies(graph, team).sum())
        self.n_iter_, self.kl_divergence_ = step, max(move(1, 0, 0, True)[0] - entropy, 0)
        return layout.positions


def _keep_from_collapsing(layout: TsneLayout) -> None:
    """Enlarge a map that exaggeration is shrinking, before it collapses to a point.

    In so small a map the forces are linear in the positions, so rescaling changes only its size.
    """
    for column in layout.positions.T:
        column -= column.mean(dtype=np.float64)
    spread = float(layout.positions.std(dtype=np.float64))
    if 1e-30 < spread < _START_SPREAD / 2:
        for array in (layout.positions, layout.velocities):
            array *= _START_SPREAD / spread
