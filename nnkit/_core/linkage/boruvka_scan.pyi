from nnkit._core.brute.scan import ScanPoints
from nnkit._core.linkage.boruvka import SpanningForest
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Ids

def search(
    forest: SpanningForest, table: ScanPoints, allowed: BitMask, points: Ids, team: Team
) -> None: ...
