"""Where scores turn into verdicts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._validation import check_choice, check_real

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Ids


def check_contamination(contamination: Any) -> float | None:
    """Validate the expected share of outliers. None stands for "auto"."""
    if isinstance(contamination, str):
        check_choice(contamination, "contamination", ("auto",))
        return None
    if not 0 < check_real(contamination, "contamination", 0) <= 0.5:
        raise ValueError(f"contamination must be above 0 and at most 0.5, not {contamination}.")
    return float(contamination)


def offset(
    outlier_scores: Doubles,
    contamination: float | None,
    usual: float,
    counts: Doubles | None = None,
) -> float:
    """Return the negated score below which a row is an outlier, if rows occur `counts` times."""
    if contamination is None:
        return -usual
    if counts is None:
        return float(np.quantile(-outlier_scores, contamination))
    order = np.flatnonzero(counts)[np.argsort(-outlier_scores[counts > 0])]
    ends = np.cumsum(counts[order])
    share, place = np.modf(contamination * max(ends[-1] - 1, 0))
    pair = np.searchsorted(ends[:-1], [place, place + 1], "right")
    return float(np.quantile(-outlier_scores[order[pair]], share))


def verdicts(decisions: Doubles) -> Ids:
    """Return -1 for an outlier and 1 for any other row."""
    return np.where(decisions < 0, -1, 1)
