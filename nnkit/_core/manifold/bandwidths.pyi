from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats

def calibrate(distances: Doubles, origins: Doubles | None, target: float, team: Team) -> Floats: ...
