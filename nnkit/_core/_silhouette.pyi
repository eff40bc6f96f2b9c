from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._core._types import Doubles, Floats, Ids, Mask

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
) -> None: ...
