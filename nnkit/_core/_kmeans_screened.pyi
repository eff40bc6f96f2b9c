from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._core._screen import Screen
from nnkit._core._types import Floats, Ids

class Screened:
    def __init__(
        self, points: Floats, screen: Screen, distance: Distance, keeps_bounds: bool, team: Team
    ) -> None: ...
    def assign(self, centres: Floats, labels: Ids) -> None: ...
