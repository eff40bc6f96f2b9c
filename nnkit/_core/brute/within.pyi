from nnkit._core.brute.scan import Table
from nnkit._core.runtime.hits import Hits
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Bits, Doubles, Floats

def within(
    table: Table,
    queries: Floats,
    magnitude: float,
    allowed: Bits,
    radii: Doubles,
    hits: Hits,
    team: Team,
) -> None: ...
