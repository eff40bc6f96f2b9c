from nnkit._core.brute.scan import ScanPoints
from nnkit._core.runtime.hits import Hits
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Floats

def within(
    table: ScanPoints,
    queries: Floats | None,
    allowed: BitMask,
    radii: Doubles,
    hits: Hits,
    team: Team,
    verbose: bool = False,
) -> None: ...
