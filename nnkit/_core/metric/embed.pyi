from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

def largest_magnitude(values: Floats, team: Team, skips_gaps: bool = False) -> float: ...
def embed(
    values: Floats,
    embedding: str | None,
    out: Floats,
    team: Team,
    operand: Floats | None = None,
    limit: float = ...,
    as_terms: bool = False,
) -> bool: ...
