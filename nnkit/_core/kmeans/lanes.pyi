from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

class LaneAssigner:
    def __init__(
        self,
        points: Floats,
        origin: Doubles,
        unit: float,
        k: int,
        distance: Distance,
        keeps_bounds: bool,
        team: Team,
    ) -> None: ...
    def assign(self, centres: Floats, labels: Ids) -> None: ...
