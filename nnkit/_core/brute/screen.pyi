from collections.abc import Callable
from typing import Any

from nnkit._core.metric.distance import Distance
from nnkit._core.metric.stored import StoredPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Values

GEOMETRY: str

def can_screen(distance: Distance, d: int) -> bool: ...
def choose_frame(points: Floats | StoredPoints) -> tuple[Doubles, float]: ...
def choose_query_error(points: Floats | StoredPoints) -> float: ...

class Screen:
    def __init__(
        self,
        centre: Doubles,
        unit: float,
        by_row: bool = False,
        aligned: bool = True,
        query_error: float = 0,
    ) -> None: ...
    def write(self, points: Floats | StoredPoints, first: int, team: Team) -> Screen: ...
    def layout(self, n: int) -> dict[str, Any]: ...
    def adopt(self, n: int, take: Callable[[str, Any, tuple[int, ...]], Values]) -> Screen: ...
    def errors(self) -> Doubles: ...
