from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids
from nnkit._core.sparse.rows import CsrRows

def absorb(
    means: Doubles,
    weights: Doubles,
    rows: CsrRows,
    row_weights: Doubles | None,
    exponent: int,
    labels: Ids,
    out: Doubles,
    team: Team,
) -> Doubles: ...
def absorb_totals(
    means: Doubles, weights: Doubles, totals: Doubles, exponent: int, out: Doubles, team: Team
) -> Doubles: ...
