from nnkit._core.brute.scan import Table
from nnkit._core.lsh.tables import Sketches, Tables
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Bits, Doubles, Floats, Ids

UNANSWERED: int

def nearest(
    table: Table,
    live: Bits,
    sketches: Sketches,
    tables: Tables,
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
) -> int: ...
