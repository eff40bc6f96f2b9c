from nnkit._core._brute_scan import Table
from nnkit._core._hits import Hits
from nnkit._core._runtime import Team
from nnkit._core._types import Bits, Doubles, Floats

def within(
    table: Table,
    queries: Floats,
    magnitude: float,
    allowed: Bits,
    radii: Doubles,
    hits: Hits,
    team: Team,
) -> None: ...
