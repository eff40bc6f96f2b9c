"""Choosing the number of clusters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from nnkit._estimators.fills import is_ordinary
from nnkit._metrics.dataset import Dataset
from nnkit._names import public
from nnkit._progress import counted
from nnkit._validation import check_candidates, check_choice, check_seed
from nnkit.cluster._choice.fits import Fits, fits_of
from nnkit.cluster._choice.noise import Noise

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Ids, Seed
    from nnkit._metrics.parameters import MetricParams
    from nnkit.cluster._kmeans.model import KMeans
    from nnkit.cluster._medoids.model import KMedoids

# An elbow at k is judged on the inertias from k / _SPAN to k * _SPAN.
_SPAN = 1.5
# Chance alone moves a fit's inertia by a share of about _LUCK / sqrt(n), which bends discount.
_LUCK = 0.3
_GAP_REFERENCES = 10
_CV_REPEATS, _LEAST_STRENGTH = 5, 0.8
_SILHOUETTE_ROWS = 20_000
# Clusters are clear if their silhouette closes this share of the gap from uniform noise's up to 1.
_CLEAR_LEAD = 0.06
# So many rows settle that, if each cluster has enough of them and the answer is not close.
_GLANCE_ROWS, _GLANCE_CLUSTER_ROWS = 1000, 20
# A matrix has no noise to compare with. Kaufman and Rousseeuw call a lower silhouette weak.
_CLEAR_SILHOUETTE = 0.5


@public
@dataclass(frozen=True, eq=False)
class KChoice:
    """What `choose_k` found.

    Attributes
    ----------
    k : int
        The chosen number of clusters.
    ks : ndarray of int64
        The candidates, ascending.
    scores : ndarray of float64
        For each: the mean silhouette (NaN for one cluster), the inertia, the gap or the strength.
    model : KMeans or KMedoids
        Fitted with ``k`` clusters.
    weak : bool
        Whether the data shows no clear k: ``k`` is 1; it is the last candidate, or the first
        with a better one below; or its clusters are separated little better than those of noise
        like the data. For precomputed distances, that last is a silhouette of at most 0.5.
    method : str
        The ``method`` that gave the scores.

    References
    ----------
    Rousseeuw (1987). Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis. Journal of Computational and Applied Mathematics.

    Tibshirani, Walther and Hastie (2001). Estimating the number of clusters in a data set via the
    gap statistic. Journal of the Royal Statistical Society, Series B.

    Tibshirani and Walther (2005). Cluster validation by prediction strength. Journal of
    Computational and Graphical Statistics.

    Examples
    --------
    >>> from nnkit import choose_k
    >>> choice = choose_k([[0], [1], [10], [11], [20], [21]], [2, 3, 4], random_state=0)
    >>> choice.k, choice.ks.tolist(), choice.model.n_clusters
    (3, [2, 3, 4], 3)
    """

    k: int
    ks: Ids
    scores: Doubles
    model: KMeans | KMedoids
    weak: bool
    method: str


def choose_k(
    X: ArrayLike,
    ks: Iterable[int],
    *,
    method: Literal["silhouette", "elbow", "gap", "cv"] = "silhouette",
    metric: Any = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> KChoice:
    """Cluster with each candidate number of clusters, and choose one.

    The model is `KMeans` if that takes the metric, and otherwise `KMedoids`. Rows that hold a fill
    value such as 1e20 are left out of the fits, with a warning, and then take the nearest label.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d), or array-like of shape (n, n)
    ks : iterable of int
        The candidates. Only ``"gap"`` and ``"cv"`` can answer 1.
    method : {"silhouette", "elbow", "gap", "cv"}, default "silhouette"
        The best mean silhouette, on up to 20,000 rows; the sharpest bend in the inertia, on
        logarithmic axes; the smallest k within a standard error of the largest gap statistic; or
        the largest k whose prediction strength is at least 0.8.
    metric : str or callable, default "euclidean"
        Any of `knn`'s, or ``"precomputed"`` for a dense matrix. ``"gap"`` needs the rows.
    p, metric_params
        As for `knn`.
    random_state, n_jobs
        As for `KMeans`.
    verbose : bool, default False
        Show a progress bar.

    Returns
    -------
    KChoice
        The chosen k, its fitted model, and every candidate's score.

    References
    ----------
    Rousseeuw (1987). Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis. Journal of Computational and Applied Mathematics.

    Tibshirani, Walther and Hastie (2001). Estimating the number of clusters in a data set via the
    gap statistic. Journal of the Royal Statistical Society, Series B.

    Dudoit and Fridlyand (2002). A prediction-based resampling method for estimating the number of
    clusters in a dataset. Genome Biology.

    Tibshirani and Walther (2005). Cluster validation by prediction strength. Journal of
    Computational and Graphical Statistics.

    Examples
    --------
    >>> choose_k([[0], [1], [10], [11], [20], [21]], range(2, 6), random_state=0).k
    3
    """
    rule = _RULES[check_choice(method, "method", _RULES)]
    if not np.iterable(ks):
        raise TypeError(f"ks must be the candidates, such as range(2, 11), not {ks!r}.")
    candidates = check_candidates(ks, "ks")
    if not candidates or candidates[-1] < 2:
        raise ValueError("ks must hold a candidate of at least 2.")
    whole = fits_of(X, metric, p, metric_params, n_jobs)
    ordinary = is_ordinary(whole.data, warns=True)
    fits = whole if ordinary is None else whole.part(np.flatnonzero(ordinary))
    most = fits.n_rows // 2 if method == "cv" else fits.n_rows - 1
    if candidates[-1] > most:
        raise ValueError(f"ks goes up to {candidates[-1]}, but X has rows for only {most}.")

    if method == "gap" and not isinstance(fits.data, Dataset):
        raise ValueError(
            "method='gap' draws noise like the rows, which precomputed distances do not have. "
            "Use 'silhouette', 'elbow' or 'cv'."
        )

    study = _Study(fits, check_seed(random_state), verbose)
    scores, k = rule(study, candidates)
    chosen = study.best or study.fit(fits, k)
    weak = k in (1, candidates[-1]) or not study.is_clear(chosen)
    if not weak and 2 < k == candidates[0]:
        weak = study.silhouette(fits, study.fit(fits, k - 1)) > study.silhouette(fits, chosen)
    if ordinary is not None:
        whole.extend(chosen, np.flatnonzero(ordinary))
    whole.finish(chosen, X)
    return KChoice(k, np.array(candidates, np.int64), np.array(scores), chosen, weak, method)


class _Study:
    """Fits to the data and to sets derived from it. A fit's seed depends only on its k."""

    def __init__(self, fits: Fits, seed: int, verbose: bool) -> None:
        self.fits, self.rng = fits, np.random.default_rng(seed)
        self._seed, self._verbose = seed, verbose
        self.best: KMeans | KMedoids | None = None  # kept by a rule that knows it as it goes

    def fit(self, fits: Fits, k: int, roughly: bool = False) -> KMeans | KMedoids:
        model: KMeans | KMedoids = fits.fit(k, self._seed + k, roughly)
        return model

    def each(self, items: Iterable[int]) -> Iterable[int]:
        return counted(items, self._verbose, "choose_k")

    @cached_property
    def _scored_rows(self) -> Ids:
        return self.rng.permutation(self.fits.n_rows)[:_SILHOUETTE_ROWS]

    def silhouette(self, fits: Fits, model: KMeans | KMedoids, most: int | None = None) -> float:
        rows = self._scored_rows[:most]
        labels = model.labels_[rows]
        return fits.silhouette(rows, labels) if 1 < len(np.unique(labels)) < len(rows) else math.nan

    @cached_property
    def _noise(self) -> Noise:
        assert isinstance(self.fits.data, Dataset)
        return Noise(self.fits.data, self._scored_rows, self.rng)

    def noise(self) -> Fits:
        return self.fits.like(self._noise.draw())

    def is_clear(self, model: KMeans | KMedoids) -> bool:
        if not isinstance(self.fits.data, Dataset):
            return self.silhouette(self.fits, model) > _CLEAR_SILHOUETTE
        noise, k, n = self.noise(), model.n_clusters, len(self._scored_rows)
        rival = self.fit(noise, k, roughly=True)

        def surplus(most: int) -> float:
            baseline = self.silhouette(noise, rival, most)
            lead = self.silhouette(self.fits, model, most) - baseline
            return lead - (_CLEAR_LEAD + 1 / math.sqrt(n)) * (1 - baseline)

        sizes = np.bincount(model.labels_[self._scored_rows[:_GLANCE_ROWS]], minlength=k)
        if n > 2 * _GLANCE_ROWS and sizes.min() >= _GLANCE_CLUSTER_ROWS:
            glance = surplus(_GLANCE_ROWS)
            if abs(glance) > 1 / math.sqrt(_GLANCE_ROWS):
                return glance > 0
        return surplus(n) > 0


def _by_silhouette(study: _Study, ks: list[int]) -> tuple[list[float], int]:
    scores, most = [], -math.inf
    for k in study.each(ks):
        model = study.fit(study.fits, k)
        scores.append(study.silhouette(study.fits, model))
        if k > 1 and (rank := np.nan_to_num(scores[-1], nan=-2)) > most:
            study.best, most, best_k = model, rank, k
    return scores, best_k


def _log_inertias(inertias: list[float]) -> Doubles:
    """Take logarithms, with a floor of 1e-24 of the greatest inertia to keep them finite."""
    return np.log(np.maximum(inertias, max(1e-24 * max(inertias), 5e-324)))


def _by_elbow(study: _Study, ks: list[int]) -> tuple[list[float], int]:
    """Without clusters, inertia falls as a power of k. The elbow is where that power drops most.

    At a large k, luck in the fits moves the inertia as much as one more cluster does. So a bend
    must show between the next candidates, and also over a span that grows with k.
    """
    ends = ks[0] // _SPAN, ks[0] - 1, ks[-1] + 1, min(_SPAN * ks[-1], study.fits.n_rows)
    tried = sorted({*ks, *(max(math.ceil(k), 1) for k in ends)})
    inertias = [study.fit(study.fits, k).inertia_ for k in study.each(tried)]
    x, y = np.log(tried), _log_inertias(inertias)
    floor = max(0.5 * float(np.median(-np.diff(y) / np.diff(x))), 1e-9)
    inner = np.searchsorted(tried, [k for k in ks if k > 1])

    luck = _LUCK / math.sqrt(study.fits.n_rows)

    def bends(left: Doubles, right: Doubles) -> Doubles:
        before, after = (
            (np.interp(at, x, y) - y[inner] - luck) / (x[inner] - at) for at in (left, right)
        )
        return np.asarray(before / np.maximum(after, floor))

    span = math.log(_SPAN)
    near = bends(x[inner - 1], x[inner + 1])
    wide = bends(np.maximum(x[inner] - span, x[0]), np.minimum(x[inner] + span, x[-1]))
    return [inertias[tried.index(k)] for k in ks], tried[inner[np.argmax(np.minimum(near, wide))]]


def _by_gap(study: _Study, ks: list[int]) -> tuple[list[float], int]:
    """Tibshirani, Walther and Hastie (2001), with the rule of Dudoit and Fridlyand (2002)."""

    def curve(fits: Fits, roughly: bool) -> Doubles:
        return _log_inertias([study.fit(fits, k, roughly).inertia_ for k in ks])

    noise = np.array([curve(study.noise(), True) for _ in study.each(range(_GAP_REFERENCES))])
    gaps = noise.mean(axis=0) - curve(study.fits, False)
    error = noise.std(axis=0)[np.argmax(gaps)] * math.sqrt(1 + 1 / _GAP_REFERENCES)
    return gaps.tolist(), ks[np.argmax(gaps >= gaps.max() - error)]


def _by_prediction_strength(study: _Study, ks: list[int]) -> tuple[list[float], int]:
    """Tibshirani and Walther (2005): each half's clusters should hold under the other's centres."""
    fits, strengths = study.fits, []
    for _ in study.each(range(_CV_REPEATS)):
        order = study.rng.permutation(fits.n_rows)
        halves = order[::2], order[1::2]
        models = [[study.fit(part, k) for k in ks] for part in map(fits.part, halves)]
        for test, train in ((0, 1), (1, 0)):
            predicted = (fits.labels_by(x, halves[train])[halves[test]] for x in models[train])
            strengths.append(list(map(_strength, (x.labels_ for x in models[test]), predicted, ks)))
    scores = np.mean(strengths, axis=0)
    passing = np.flatnonzero(scores >= _LEAST_STRENGTH)
    return scores.tolist(), ks[passing[-1] if len(passing) else np.argmax(scores)]


def _strength(labels: Ids, predicted: Ids, k: int) -> float:
    """Return the share of its pairs that stay together, for the cluster where that is least."""
    sizes = np.bincount(labels, minlength=k)
    cells, counts = np.unique(labels * k + predicted, return_counts=True)
    together = np.bincount(cells // k, counts * (counts - 1.0), minlength=k)
    return float((together / np.maximum(sizes * (sizes - 1.0), 1)).min())


_RULES = {
    "silhouette": _by_silhouette,
    "elbow": _by_elbow,
    "gap": _by_gap,
    "cv": _by_prediction_strength,
}
