from nnkit._core.brute.scan import ScanPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Ids, Mask

def find_cores(
    table: ScanPoints,
    everything: BitMask,
    line: Doubles,
    reach: float,
    eps: float,
    weights: Ids,
    needed: int,
    team: Team,
    verbose: bool = False,
) -> Mask: ...
def link_cores(
    table: ScanPoints,
    everything: BitMask,
    line: Doubles,
    reach: float,
    eps: float,
    team: Team,
    verbose: bool = False,
) -> Ids: ...
