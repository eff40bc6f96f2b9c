from nnkit._core.brute.scan import Table
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Bits, Doubles, Floats, Ids

def nearest(
    table: Table,
    queries: Floats,
    magnitude: float,
    allowed: Bits,
    skip_own: bool,
    max_distance: float,
    distances: Doubles,
    ids: Ids,
    team: Team,
) -> object: ...
def nearest_symmetric(
    table: Table,
    everything: Bits,
    skip_own: bool,
    max_distance: float,
    distances: Doubles,
    ids: Ids,
    team: Team,
) -> bool: ...
