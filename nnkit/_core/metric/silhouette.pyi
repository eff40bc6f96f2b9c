from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask

def mean_distances(
    distance: Distance,
    points: Floats,
    labels: Ids,
    starts: Ids,
    spans: Ids,
    first: int,
    wanted: Mask,
    own: Doubles,
    other: Doubles,
    team: Team,
    verbose: bool = False,
) -> None: ...
