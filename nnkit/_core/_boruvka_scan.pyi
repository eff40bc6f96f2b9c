from nnkit._core._boruvka import Forest
from nnkit._core._brute_scan import Table
from nnkit._core._runtime import Team
from nnkit._core._types import Bits, Ids

def search(forest: Forest, table: Table, allowed: Bits, points: Ids, team: Team) -> None: ...
