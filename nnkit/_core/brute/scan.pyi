from nnkit._core.brute.screen import Screen
from nnkit._core.metric.distance import Distance
from nnkit._core.metric.stored import StoredPoints
from nnkit._core.runtime.types import Floats

class ScanPoints:
    points: Floats | StoredPoints
    magnitude: float
    screen: Screen | None
    def __init__(
        self,
        points: Floats | StoredPoints,
        magnitude: float,
        distance: Distance,
        screen: Screen | None,
    ) -> None: ...
