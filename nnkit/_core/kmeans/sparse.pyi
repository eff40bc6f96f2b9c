from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids
from nnkit._core.sparse.rows import Rows

class Assignment:
    def __init__(self, rows: Rows, distance: Distance, k: int, team: Team) -> None: ...
    def label(self, centres: Doubles, labels: Ids) -> None: ...

def own_distances(
    distance: Distance, rows: Rows, centres: Doubles, labels: Ids, team: Team
) -> Doubles: ...
