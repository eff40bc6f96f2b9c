from nnkit._core.brute.scan import ScanPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Ids

def nearest_in_cells(
    table: ScanPoints,
    allowed: BitMask,
    starts: Ids,
    first: int,
    probes: Ids,
    names: Ids,
    distances: Doubles,
    rows: Ids,
    team: Team,
    verbose: bool = False,
) -> None: ...
