from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats

def powers(
    rows: Floats, origin: Doubles, mean: Doubles, weight: float, team: Team, squared: bool = False
) -> Doubles: ...
def products(
    rows: Floats, origin: Doubles, mean: Doubles, weight: float, team: Team
) -> Doubles: ...
