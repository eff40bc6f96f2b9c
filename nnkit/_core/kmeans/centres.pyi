from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids
from nnkit._core.sparse.rows import CsrRows

class Means:
    def __init__(
        self, points: Floats | CsrRows, weights: Doubles | None, k: int, team: Team
    ) -> None: ...
    def update(self, labels: Ids) -> int: ...
    def update_block(
        self, points: Floats, weights: Doubles | None, counted: Ids, labels: Ids
    ) -> int: ...
    def centres(self) -> tuple[Doubles, Doubles]: ...
    def totals(self) -> Doubles: ...

def add_totals(a: Doubles, b: Doubles) -> Doubles: ...
def means_of(totals: Doubles, team: Team) -> tuple[Doubles, Doubles]: ...
def medians(
    points: Floats,
    weights: Doubles | None,
    order: Ids,
    starts: Ids,
    clusters: Ids,
    out: Doubles,
    team: Team,
) -> None: ...
def own_distances(
    distance: Distance, points: Floats, centres: Floats, labels: Ids, team: Team
) -> Doubles: ...
