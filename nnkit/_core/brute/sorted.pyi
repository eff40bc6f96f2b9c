from nnkit._core.brute.places import Places, SortedPanels
from nnkit._core.brute.scan import ScanPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids

def nearest_sorted(
    table: ScanPoints,
    queries: Floats | None,
    panels: SortedPanels,
    places: Places,
    order: Ids,
    allowed: BitMask,
    skip_own: bool,
    max_distance: float,
    distances: Doubles,
    ids: Ids,
    team: Team,
    verbose: bool,
) -> object: ...
