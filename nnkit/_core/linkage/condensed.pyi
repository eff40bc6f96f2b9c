from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats

def expand(condensed: Floats, square: Doubles, team: Team) -> None: ...
