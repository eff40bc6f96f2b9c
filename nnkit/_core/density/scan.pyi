from nnkit._core.brute.scan import Table
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Bits, Ids, Mask

def find_cores(
    table: Table, everything: Bits, windows: Ids, eps: float, weights: Ids, needed: int, team: Team
) -> Mask: ...
def link_cores(table: Table, everything: Bits, windows: Ids, eps: float, team: Team) -> Ids: ...
