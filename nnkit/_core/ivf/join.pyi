from nnkit._core.brute.scan import ScanPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids

class CellJoin:
    block_rows: int
    n_pairs: int
    n_wasted: int
    n_unanswered: int
    def __init__(
        self,
        table: ScanPoints,
        centres: Doubles,
        starts: Ids,
        names: Ids,
        k: int,
        deviations: float,
        team: Team,
    ) -> None: ...
    def run(
        self, blocks: Ids, places: Ids, reach: float, distances: Doubles, ids: Ids, verbose: bool
    ) -> None: ...
