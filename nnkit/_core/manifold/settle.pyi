from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

def settled(
    positions: Floats, neighbours: Ids, weights: Floats, a: float, b: float, team: Team
) -> Doubles: ...
