from nnkit._core.brute.scan import ScanPoints
from nnkit._core.kmeans.swaps import Swaps
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids

class ScreenedSwaps(Swaps):
    def __init__(
        self, table: ScanPoints, order: Ids, medoids: Ids, weights: Doubles, team: Team
    ) -> None: ...
