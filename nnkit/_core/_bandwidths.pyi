from nnkit._core._runtime import Team
from nnkit._core._types import Doubles, Floats

def calibrate(distances: Doubles, origins: Doubles | None, target: float, team: Team) -> Floats: ...
