from nnkit._core.brute.screen import Screen
from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats, Ids

class ScreenedAssigner:
    def __init__(
        self,
        points: Floats,
        screen: Screen,
        k: int,
        distance: Distance,
        keeps_bounds: bool,
        team: Team,
    ) -> None: ...
    def assign(self, centres: Floats, labels: Ids) -> None: ...
