from nnkit._core._brute_scan import Table
from nnkit._core._runtime import Team
from nnkit._core._types import Bits, Doubles, Ids

def nearest_in_cells(
    table: Table,
    allowed: Bits,
    starts: Ids,
    first: int,
    probes: Ids,
    names: Ids,
    distances: Doubles,
    rows: Ids,
    team: Team,
) -> None: ...
