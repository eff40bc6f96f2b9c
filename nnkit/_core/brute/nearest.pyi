from nnkit._core.brute.scan import ScanPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids

def nearest(
    table: ScanPoints,
    queries: Floats | None,
    allowed: BitMask,
    skip_own: bool,
    max_distance: float,
    distances: Doubles,
    ids: Ids,
    team: Team,
    verbose: bool,
) -> object: ...
def nearest_symmetric(
    table: ScanPoints,
    everything: BitMask,
    skip_own: bool,
    max_distance: float,
    distances: Doubles,
    ids: Ids,
    team: Team,
    verbose: bool,
) -> bool: ...
