from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids
from nnkit._core.sparse.rows import CsrRows

class SparseAssigner:
    def __init__(self, rows: CsrRows, distance: Distance, k: int, team: Team) -> None: ...
    def label(self, centres: Doubles, labels: Ids) -> None: ...

def own_distances(
    distance: Distance, rows: CsrRows, centres: Doubles, labels: Ids, team: Team
) -> Doubles: ...
