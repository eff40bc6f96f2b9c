"""What a supervised map knows of its rows, and how that weakens the edges between unlike ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nnkit._core.graphs.mirror import symmetrised
from nnkit._core.graphs.weights import weakened
from nnkit._estimators.targets import partial_labels
from nnkit._metrics.dataset import check_dataset
from nnkit._metrics.parameters import given_params
from nnkit._metrics.table import MAIN_NAMES
from nnkit._validation import as_floats, check_choice, check_unmasked, is_sparse
from nnkit.metrics._distances import paired_distances

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Ids
    from nnkit._estimators.copies import Distinct
    from nnkit._metrics.parameters import MetricParams

# An edge's weight is multiplied by exp(-penalty). As in umap-learn, the penalty is _UNKNOWN beside
# an unlabelled row, and _UNLIKE / (1 - target_weight) between classes.
_UNKNOWN, _UNLIKE = 1.0, 2.5
# The greatest penalty between classes, at which a float32 weight is 0.
_MOST_UNLIKE = 200.0
# Numbers are alike up to the first of these quantiles of all the distances between them, and as
# unlike as two classes from the second. Without the first, a heavy weight leaves a row one edge.
_QUANTILES, _SAMPLE_PAIRS = (0.15, 0.5), 4096
# Values that are compared at once.
_BATCH_VALUES = 1 << 20


class Target(Protocol):
    """A class or some numbers for each row, unless it is unlabelled."""

    def differences(self, distinct: Distinct, tails: Ids, heads: Ids) -> Doubles:
        """Return how unlike these distinct rows are: 1 for two classes, and NaN if unknown."""


class Classes:
    """Labels of any type. Copies of a row that disagree count as unlabelled."""

    def __init__(self, columns: NDArray[Any]) -> None:
        self._codes = [partial_labels(column)[1] for column in columns.T]

    def differences(self, distinct: Distinct, tails: Ids, heads: Ids) -> Doubles:
        """Return the share of the columns in which the rows differ."""
        total = np.zeros(len(tails))
        for codes in self._codes:
            low, high = np.full((2, len(distinct.rows)), np.nan)
            for extreme, found in ((np.fmin, low), (np.fmax, high)):
                extreme.at(found, distinct.places, np.where(codes < 0, np.nan, codes))
            agreed = np.where(low == high, low, np.nan)
            gaps = agreed.take(tails)
            gaps -= agreed.take(heads)
            total += np.minimum(np.abs(gaps, out=gaps), 1, out=gaps)
        return np.divide(total, len(self._codes), out=total)


class Numbers:
    """Numbers under a metric, in which NaN is unlabelled. Copies of a row take their mean."""

    def __init__(
        self, values: Doubles, metric: str, params: MetricParams, n_jobs: int | None
    ) -> None:
        self._known = ~np.isnan(values).any(axis=1)
        if np.isinf(values).any():
            raise ValueError(f"y is infinite at row {np.argwhere(np.isinf(values))[0, 0]}.")
        self._values, self._options = values[self._known], {}
        if self._known.any():
            try:
                rule = check_dataset(self._values, metric, 2, params, n_jobs).metric
                rule.require_distance("UMAP")
            except ValueError as error:
                raise ValueError(f"y does not suit target_metric={metric!r}: {error}") from error
            self._options = {**rule.options, "n_jobs": n_jobs}

    def differences(self, distinct: Distinct, tails: Ids, heads: Ids) -> Doubles:
        """Return them by the ranks of their distances, which units and far values cannot change."""
        places, found = distinct.places[self._known], np.full(len(tails), np.nan)
        counts = np.bincount(places, minlength=len(distinct.rows))
        edges = np.flatnonzero((counts[tails] > 0) & (counts[heads] > 0))
        if len(edges) == 0:
            return found
        means = np.zeros((len(counts), self._values.shape[1]))
        np.add.at(means, places, self._values / counts[places, None])
        for batch in np.array_split(edges, len(edges) * means.shape[1] // _BATCH_VALUES + 1):
            ends = means[tails[batch]], means[heads[batch]]
            found[batch] = paired_distances(*ends, **self._options)
        pairs = np.random.default_rng(0).choice(np.flatnonzero(counts), (2, _SAMPLE_PAIRS))
        sample = paired_distances(means[pairs[0]], means[pairs[1]], **self._options)
        ranks = np.searchsorted(np.sort(sample), found[edges]) / _SAMPLE_PAIRS
        found[edges] = np.interp(ranks, _QUANTILES, (0, 1))
        return found


def check_target(
    y: Any, n: int, metric: str | None, params: MetricParams, n_jobs: int | None
) -> Target | None:
    """Validate `target_metric`, its parameters and `y`. Return None if `y` is not to be used."""
    if metric is not None:
        check_choice(metric, "target_metric", ("auto", "categorical", *MAIN_NAMES))
    if (params := given_params(params, "target_metric_kwds")) and metric not in MAIN_NAMES:
        raise ValueError("target_metric_kwds needs a target_metric that is a distance.")
    if y is None or metric is None:
        return None
    check_unmasked(y, "y")
    columns = np.asarray(y)
    if is_sparse(y) or columns.ndim not in (1, 2) or len(columns) != n or columns.size == 0:
        raise ValueError(
            f"y must be dense, with a row for each of the {n} of X, but has shape {np.shape(y)}. "
            "To ignore it, pass target_metric=None."
        )
    columns = columns.reshape(n, -1)
    if metric == "categorical" or (metric == "auto" and not _has_fractions(columns)):
        return Classes(columns)
    values = as_floats(y, "y")[0].astype(np.float64).reshape(n, -1)
    return Numbers(values, "euclidean" if metric == "auto" else metric, params, n_jobs)


def _has_fractions(columns: NDArray[Any]) -> bool:
    if columns.dtype == object:
        return any(isinstance(x, float) and x % 1 > 0 for x in columns.flat)
    return columns.dtype.kind == "f" and bool((np.floor(columns) < columns).any())


def supervised(links: Any, distinct: Distinct, target: Target, weight: float, team: Team) -> Any:
    """Weaken a symmetric graph's edges between unlike rows, and restore each row's strongest."""
    tails = np.repeat(np.arange(links.shape[0]), np.diff(links.indptr))
    unlike = _UNLIKE / max(1 - weight, _UNLIKE / _MOST_UNLIKE)
    differences = target.differences(distinct, tails, links.indices)
    return fuzzy_union(weakened(links, differences, unlike, _UNKNOWN, team), 1, team)


def fuzzy_union(directed: Any, mix_ratio: float, team: Team) -> Any:
    """Blend the fuzzy union (1) and intersection (0) of a graph and its mirror, overwriting it."""
    return symmetrised(directed, mix_ratio, 1 - 2 * mix_ratio, team, overwrite=True)
