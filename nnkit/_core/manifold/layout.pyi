from typing import Any

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats, Ids

class TsneLayout:
    positions: Floats
    velocities: Floats
    pushes: Floats
    def __init__(self, graph: Any, order: Ids, positions: Floats, team: Team) -> None: ...
    def move(
        self, exaggeration: float, normaliser: float, rate: float, momentum: float, measures: bool
    ) -> Any: ...

class UmapLayout:
    positions: Floats
    def __init__(
        self,
        graph: Any,
        order: Ids,
        positions: Floats,
        a: float,
        b: float,
        strengths: Floats,
        team: Team,
    ) -> None: ...
    def move(self, shuffled: Ids, seed: int, rate: float) -> None: ...
