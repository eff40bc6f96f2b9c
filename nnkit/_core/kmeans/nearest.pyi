from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

def can_label(distance: Distance, k: int, d: int) -> bool: ...
def nearest_centres(
    distance: Distance, points: Floats, centres: Floats, measures: bool, team: Team
) -> tuple[Doubles, Ids]: ...
