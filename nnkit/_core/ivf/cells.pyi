from nnkit._core.brute.scan import Table
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Bits, Doubles, Ids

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
