from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids

def vote(
    offsets: Ids,
    rows: Ids,
    weights: Doubles | None,
    classes: Ids,
    n_classes: int,
    shares: Doubles | None,
    team: Team,
) -> Ids: ...
def average(
    offsets: Ids, rows: Ids, weights: Doubles | None, targets: Doubles, team: Team
) -> Doubles: ...
