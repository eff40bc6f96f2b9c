from nnkit._core.metric.distance import Distance
from nnkit._core.metric.stored import StoredPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

def pairwise(
    distance: Distance,
    x: Floats | StoredPoints,
    y: Floats | StoredPoints,
    magnitude: float,
    out: Floats,
    team: Team,
    verbose: bool = False,
) -> bool: ...
