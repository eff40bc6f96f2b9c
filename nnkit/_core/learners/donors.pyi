from nnkit._core.brute.scan import ScanPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids

def nearest_donors(
    table: ScanPoints,
    allowed: BitMask,
    queries: Floats,
    offsets: Ids,
    columns: Ids,
    sizes: Ids,
    distances: Doubles,
    ids: Ids,
    team: Team,
) -> None: ...
