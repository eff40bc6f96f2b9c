from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._core._sparse_rows import Rows
from nnkit._core._types import Doubles, Ids

class Assignment:
    def __init__(self, rows: Rows, distance: Distance, k: int, team: Team) -> None: ...
    def label(self, centres: Doubles, labels: Ids) -> None: ...

def own_distances(
    distance: Distance, rows: Rows, centres: Doubles, labels: Ids, team: Team
) -> Doubles: ...
