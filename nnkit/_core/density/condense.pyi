from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids

def condense(
    Z: Doubles, least: int, team: Team
) -> tuple[Ids, Doubles, Ids, Ids, Doubles, Doubles, Doubles]: ...
