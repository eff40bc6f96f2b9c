"""Checks on a table that is read in blocks of rows, and is never whole in memory."""

from collections.abc import Iterable
from typing import Any

from nnkit._core.metric.embed import largest_magnitude
from nnkit._core.runtime.team import Team
from nnkit._validation._numbers import as_floats
from nnkit._validation._tables import LEAST_MAGNITUDE, check_magnitude, refuse_range


def measure_block(block: Any, first_row: int, name: str, team: Team) -> float:
    """Validate a 2-D block, and return its largest magnitude, which alone cannot be too small."""
    values, _ = as_floats(block, f"{name}[{first_row}:]" if first_row else name, team)
    magnitude = check_magnitude(values, name, team, LEAST_MAGNITUDE, first_row)
    return magnitude if magnitude > LEAST_MAGNITUDE else largest_magnitude(values, team)


def joint_magnitude(magnitudes: Iterable[float], name: str) -> float:
    """Validate and return the largest of the blocks' magnitudes."""
    magnitude = max(magnitudes, default=0)
    if 0 < magnitude < LEAST_MAGNITUDE:
        refuse_range(magnitude, name)
    return magnitude
