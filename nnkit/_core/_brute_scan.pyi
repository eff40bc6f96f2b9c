from nnkit._core._metric import Distance
from nnkit._core._screen import Screen
from nnkit._core._types import Floats

class Table:
    points: Floats
    magnitude: float
    screen: Screen | None
    def __init__(
        self, points: Floats, magnitude: float, distance: Distance, screen: Screen | None
    ) -> None: ...
