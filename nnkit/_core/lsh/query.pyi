from nnkit._core.brute.scan import ScanPoints
from nnkit._core.lsh.tables import HashTables, Sketches
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids

def nearest(
    table: ScanPoints,
    live: BitMask,
    sketches: Sketches,
    tables: HashTables,
    plan: dict[str, float],
    flips: Ids,
    cosines: Floats,
    queries: Floats,
    skipped: Ids | None,
    max_distance: float,
    distances: Doubles,
    rows: Ids,
    strangeness: Doubles | None,
    team: Team,
    verbose: bool = False,
) -> int: ...
