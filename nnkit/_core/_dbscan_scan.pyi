from nnkit._core._brute_scan import Table
from nnkit._core._runtime import Team
from nnkit._core._types import Bits, Ids, Mask

def find_cores(
    table: Table, everything: Bits, windows: Ids, eps: float, weights: Ids, needed: int, team: Team
) -> Mask: ...
def link_cores(table: Table, everything: Bits, windows: Ids, eps: float, team: Team) -> Ids: ...
