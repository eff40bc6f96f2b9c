from nnkit._core.brute.scan import Table
from nnkit._core.linkage.boruvka import Forest
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Bits, Ids

def search(forest: Forest, table: Table, allowed: Bits, points: Ids, team: Team) -> None: ...
