from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask

class Rivals:
    def __init__(
        self,
        points: Floats,
        labels: Ids,
        starts: Ids,
        means: Doubles,
        spreads: Doubles,
        power: float,
        team: Team,
    ) -> None: ...
    def mark(self, first: int, lowers: Doubles, wanted: Mask, team: Team) -> None: ...
