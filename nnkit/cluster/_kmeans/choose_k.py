"""Choosing the number of clusters."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from nnkit._metrics.metric import Metric
from nnkit._names import public
from nnkit._progress import counted
from nnkit._validation import check_candidates, check_choice, check_dense, check_seed
from nnkit.cluster._kmeans.data import root_of
from nnkit.cluster._kmeans.model import KMeans
from nnkit.metrics._silhouette import silhouettes

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Ids, Seed
    from nnkit.cluster._kmeans.dense import DenseData

# One start misses the best clustering too often for the ks to be compared fairly.
_STARTS = 6
# An elbow at k is judged on the inertias from k / _SPAN to k * _SPAN.
_SPAN = 1.5
# Chance alone moves a fit's inertia by a share of about _LUCK / sqrt(n), which bends discount.
_LUCK = 0.3
_GAP_REFERENCES = 10
_CV_REPEATS, _LEAST_STRENGTH = 5, 0.8
_SILHOUETTE_ROWS = 20_000
# Clusters are clear if their silhouette closes this share of the gap from uniform noise's up to 1.
_CLEAR_LEAD = 0.06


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
    model : KMeans
        Fitted with ``k`` clusters.
    weak : bool
        Whether the data shows no clear k: ``k`` is 1; it is the last candidate, or the first
        with a better one below; or its clusters are separated little better than those of uniform
        noise in the same box.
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
    model: KMeans
    weak: bool
    method: str


def choose_k(
    X: ArrayLike,
    ks: Iterable[int],
    *,
    method: Literal["silhouette", "elbow", "gap", "cv"] = "silhouette",
    metric: str = "euclidean",
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> KChoice:
    """Run k-means for each candidate number of clusters, and choose one.

    Parameters
    ----------
    X : array-like of shape (n, d)
    ks : iterable of int
        The candidates. Only ``"gap"`` and ``"cv"`` can answer 1.
    method : {"silhouette", "elbow", "gap", "cv"}, default "silhouette"
        The best mean silhouette, on up to 20,000 rows; the sharpest bend in the inertia, on
        logarithmic axes; the smallest k within a standard error of the largest gap statistic; or
        the largest k whose prediction strength is at least 0.8.
    metric, random_state, n_jobs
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
    model = KMeans(1, n_init=_STARTS, metric=metric, n_jobs=n_jobs)
    check_dense(X, "X")
    points = model._training_points(X, None)
    most = len(points.values) // 2 if method == "cv" else len(points.values) - 1
    if candidates[-1] > most:
        raise ValueError(f"ks goes up to {candidates[-1]}, but X has rows for only {most}.")

    study = _Study(model, points, check_seed(random_state), verbose)
    scores, k = rule(study, candidates)
    chosen = study.fit(points, k)
    weak = k in (1, candidates[-1]) or not study.is_clear(chosen)
    if not weak and 2 < k == candidates[0]:
        fewer = study.fit(points, k - 1)
        weak = study.silhouette(points, fewer.labels_) > study.silhouette(points, chosen.labels_)
    return KChoice(k, np.array(candidates, np.int64), np.array(scores), chosen, weak, method)


class _Study:
    """Fits to the data and to sets derived from it. A fit's seed depends only on its k."""

    def __init__(self, template: KMeans, points: DenseData, seed: int, verbose: bool) -> None:
        self.points, self.rng = points, np.random.default_rng(seed)
        self._template, self._seed, self._verbose = template, seed, verbose

    def fit(self, points: DenseData, k: int, n_init: int = _STARTS) -> KMeans:
        model = copy.copy(self._template)
        model.n_clusters, model.n_init, model.random_state = k, n_init, self._seed + k
        return model._fit_points(points)

    def each(self, items: Iterable[int]) -> Iterable[int]:
        return counted(items, self._verbose, "choose_k")

    @cached_property
    def _scored_rows(self) -> Ids:
        return self.rng.permutation(len(self.points.values))[:_SILHOUETTE_ROWS]

    def silhouette(self, points: DenseData, labels: Ids) -> float:
        rows = self._scored_rows
        if not 1 < len(np.unique(labels[rows])) < len(rows):
            return math.nan
        metric = Metric(root_of(points.metric), 2, points.values.shape[1])
        return float(silhouettes(points.embedded[rows], labels[rows], metric, points.team).mean())

    @cached_property
    def _box(self) -> tuple[Doubles, Doubles, Doubles]:
        """The data's bounding box on its principal axes: a corner, the axes and side lengths."""
        values = self.points.embedded[:, : self.points.values.shape[1]]
        mean = values.mean(axis=0, dtype=np.float64)
        axes = np.linalg.svd(values[self._scored_rows] - mean, full_matrices=False).Vh
        turned = (values - mean) @ axes.T
        return mean + turned.min(axis=0) @ axes, axes, np.ptp(turned, axis=0)

    def noise(self) -> DenseData:
        """Draw as many points as the data has, uniformly from the box on its principal axes."""
        corner, axes, lengths = self._box
        shares = self.rng.random((len(self.points.values), len(lengths)))
        return self.points.like(corner + (shares * lengths) @ axes)

    def is_clear(self, model: KMeans) -> bool:
        noise = self.noise()
        baseline = self.silhouette(noise, self.fit(noise, model.n_clusters).labels_)
        lead = self.silhouette(self.points, model.labels_) - baseline
        return lead > (_CLEAR_LEAD + 1 / math.sqrt(len(self._scored_rows))) * (1 - baseline)


def _by_silhouette(study: _Study, ks: list[int]) -> tuple[list[float], int]:
    points = study.points
    scores = [study.silhouette(points, study.fit(points, k).labels_) for k in study.each(ks)]
    ranked = np.where(np.array(ks) > 1, np.nan_to_num(scores, nan=-2), -3)
    return scores, ks[np.argmax(ranked)]


def _log_inertias(inertias: list[float]) -> Doubles:
    """Take logarithms, with a floor of 1e-24 of the greatest inertia to keep them finite."""
    return np.log(np.maximum(inertias, max(1e-24 * max(inertias), 5e-324)))


def _by_elbow(study: _Study, ks: list[int]) -> tuple[list[float], int]:
    """Without clusters, inertia falls as a power of k. The elbow is where that power drops most.

    At a large k, luck in the fits moves the inertia as much as one more cluster does. So a bend
    must show between the next candidates, and also over a span that grows with k.
    """
    ends = ks[0] // _SPAN, ks[0] - 1, ks[-1] + 1, min(_SPAN * ks[-1], study.points.n_rows)
    tried = sorted({*ks, *(max(math.ceil(k), 1) for k in ends)})
    inertias = [study.fit(study.points, k).inertia_ for k in study.each(tried)]
    x, y = np.log(tried), _log_inertias(inertias)
    floor = max(0.5 * float(np.median(-np.diff(y) / np.diff(x))), 1e-9)
    inner = np.searchsorted(tried, [k for k in ks if k > 1])

    luck = _LUCK / math.sqrt(study.points.n_rows)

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

    def curve(points: DenseData, n_init: int) -> Doubles:
        return _log_inertias([study.fit(points, k, n_init).inertia_ for k in ks])

    noise = np.array([curve(study.noise(), 2) for _ in study.each(range(_GAP_REFERENCES))])
    gaps = noise.mean(axis=0) - curve(study.points, _STARTS)
    error = noise.std(axis=0)[np.argmax(gaps)] * math.sqrt(1 + 1 / _GAP_REFERENCES)
    return gaps.tolist(), ks[np.argmax(gaps >= gaps.max() - error)]


def _by_prediction_strength(study: _Study, ks: list[int]) -> tuple[list[float], int]:
    """Tibshirani and Walther (2005): each half's clusters should hold under the other's centres."""
    values, strengths = study.points.values, []
    for _ in study.each(range(_CV_REPEATS)):
        rows = study.rng.permutation(len(values))
        halves = [study.points.like(values[part]) for part in (rows[::2], rows[1::2])]
        by_k = [[study.fit(half, k) for half in halves] for k in ks]
        for test in (0, 1):
            strengths.append(
                [
                    _strength(
                        fits[test].labels_, halves[test].nearest(fits[1 - test].cluster_centers_), k
                    )
                    for k, fits in zip(ks, by_k, strict=True)
                ]
            )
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
