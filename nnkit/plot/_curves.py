"""Curves for choosing a parameter, and for judging the choice."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from nnkit._validation import check_real
from nnkit.cluster._choice.choose_k import KChoice
from nnkit.cluster._density import dbscan
from nnkit.metrics._silhouette import silhouette_samples
from nnkit.plot import _canvas as canvas
from nnkit.plot._inputs import fitted, fitted_or_given, metric_options
from nnkit.plot._pipelines import Step
from nnkit.plot._scales import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams

_SCORES = {
    "silhouette": "Mean silhouette",
    "elbow": "Inertia",
    "gap": "Gap statistic",
    "cv": "Prediction strength",
}
_MOST_NAMED_CLUSTERS = 30


def k_selection(choice: KChoice, *, ax: Axes | None = None) -> Axes:
    """Draw the score of each number of clusters, and mark the one chosen.

    Parameters
    ----------
    choice : KChoice
        From `choose_k`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from nnkit import choose_k
    >>> X = [[0, 0], [0, 1], [1, 0], [8, 8], [8, 9], [9, 8]]
    >>> k_selection(choose_k(X, [2, 3], random_state=0)).get_xlabel()
    'Number of clusters'
    """
    if not isinstance(choice, KChoice):
        raise TypeError(f"choice must come from choose_k, but is a {type(choice).__name__}.")
    ax = canvas.axes_for(ax, ("Number of clusters", _SCORES[choice.method]))
    ax.plot(choice.ks, choice.scores, "o-", color=canvas.PALETTE[0])
    ax.axvline(choice.k, label=f"k = {choice.k}" + ", weak" * choice.weak, **canvas.GUIDE)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return canvas.finish(ax)


def k_distances(
    X: ArrayLike,
    k: int,
    *,
    eps: float | None = None,
    metric: MetricLike = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw every row's distance to its k-th neighbour. A good ``eps`` is where the curve turns up.

    Skewed distances get a logarithmic axis. Wild ones, and on that axis zeros, run off the plot.

    Parameters
    ----------
    X : array-like of shape (n, d)
    k : int
        `DBSCAN`'s ``min_samples - 1``.
    eps : float, optional
        A radius to mark, with the share of rows that it would make core points.
    metric, p, metric_params
        As for `knn`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    References
    ----------
    Ester, M., Kriegel, H.-P., Sander, J. and Xu, X. (1996). A density-based algorithm for
    discovering clusters in large spatial databases with noise. Proceedings of KDD.

    Examples
    --------
    >>> k_distances([[0], [1], [2], [9]], 2, eps=2).get_ylabel()
    'Distance to neighbour 2'
    """
    eps = eps if eps is None else check_real(eps, "eps", 0)
    distances = dbscan.k_distances(X, k, metric=metric, p=p, metric_params=metric_params)
    ax = canvas.axes_for(ax, ("Rows, by ascending distance", f"Distance to neighbour {k}"))
    ax.plot(np.arange(1, len(distances) + 1), distances, color=canvas.PALETTE[0])
    _scale_distances(ax, distances, eps)
    if eps is not None:
        ax.axhline(
            eps, label=f"eps = {eps:g}\n{np.mean(distances <= eps):.0%} core", **canvas.GUIDE
        )
    return canvas.finish(ax)


def _scale_distances(ax: Axes, distances: Doubles, eps: float | None) -> None:
    """Set the axes for ascending distances, and say how many are off the plot."""
    low, high, is_log = Scale.of(distances)
    high = max(high, eps or 0)
    if is_log:
        ax.set(yscale="log", ylim=(min(low, eps or low) / 2, high * 1.3))
        canvas.plain_log(ax.yaxis)
        if distances[0] == 0:
            canvas.note(ax, f"{np.count_nonzero(distances == 0):,} rows at 0")
    elif high > 0:
        ax.set_ylim(0, high * 1.05)
    if n_above := np.count_nonzero(distances > ax.get_ylim()[1]):
        canvas.note(ax, f"{n_above:,} above,\nup to {distances[-1]:.3g}")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.grid(axis="y", color="0.9")


def silhouette(
    model: Any,
    X: ArrayLike,
    *,
    metric: MetricLike | None = None,
    p: float | None = None,
    metric_params: MetricParams = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw every row's silhouette, sorted within its cluster.

    Parameters
    ----------
    model : fitted clusterer or Pipeline, or array-like of shape (n,)
        The labels. As in `silhouette_samples`, noise counts as a cluster.
    X : array-like of shape (n, d)
        A pipeline's input, which is measured as its clusterer sees it.
    metric, p, metric_params
        As for `silhouette_samples`. By default, the model's, or Euclidean.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    References
    ----------
    Rousseeuw, P. J. (1987). Silhouettes: a graphical aid to the interpretation and validation of
    cluster analysis. Journal of Computational and Applied Mathematics 20.

    Examples
    --------
    >>> silhouette([0, 0, 1, 1], [[0], [1], [8], [9]]).get_xlabel()
    'Silhouette'
    """
    step = Step.of(model, "labels_")
    labels = fitted_or_given(step.model, "labels_")
    options = metric_options(step.model, metric, p, metric_params)
    scores = silhouette_samples(step.rows(X), labels, **options)
    names, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    ascending = np.split(scores[np.lexsort((scores, codes))], np.cumsum(sizes)[:-1])
    starts = np.cumsum(sizes) - sizes + np.arange(len(sizes)) * 0.1 * sizes.mean()
    has_noise = int(names.tolist()[0] == -1)  # noise is grey, as in `clusters`

    ax = canvas.axes_for(ax, ("Silhouette", "Cluster"))
    for code, (start, values) in enumerate(zip(starts, ascending, strict=True), -has_noise):
        colour = canvas.FAINT if code < 0 else canvas.colours(code)
        edges = start + np.arange(len(values) + 1)
        ax.fill_betweenx(edges, np.append(values[0], values), step="pre", color=colour, linewidth=0)
    ax.axvline(scores.mean(), label=f"Mean {scores.mean():.2f}", **canvas.GUIDE)
    middles, named = starts + sizes / 2, list[int]()
    for j in np.argsort(-sizes, kind="stable").tolist():
        if (np.abs(middles[named] - middles[j]) >= len(scores) / _MOST_NAMED_CLUSTERS).all():
            named.append(j)
    named.sort()
    texts = ["Noise"] * has_noise + [str(name) for name in names[has_noise:]]
    ax.set_yticks(middles[named], [texts[j] for j in named], **canvas.AS_WRITTEN)
    ax.set_xlim(right=1)
    return canvas.finish(ax)


def explained_variance(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the share of the variance along each principal component, and its running total.

    Parameters
    ----------
    model : fitted PCA or TruncatedSVD, or a Pipeline that holds one
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from nnkit import PCA
    >>> explained_variance(PCA().fit([[0, 0], [1, 2], [4, 3]])).get_ylabel()
    'Share of variance'
    """
    shares = fitted(Step.of(model, "explained_variance_ratio_").model, "explained_variance_ratio_")
    ax, edges = canvas.axes_for(ax, ("Component", "Share of variance")), np.arange(len(shares) + 1)
    ax.stairs(shares, edges + 0.5, fill=True, color=canvas.PALETTE[0], label="Each")
    ax.plot(edges[1:], np.cumsum(shares), ".-", color=canvas.PALETTE[2], label="Running total")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(0, 1.02)
    return canvas.finish(ax)
