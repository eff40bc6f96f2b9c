from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._core._types import Floats

def pairwise(
    distance: Distance, x: Floats, y: Floats, magnitude: float, out: Floats, team: Team
) -> bool: ...
def paired(distance: Distance, x: Floats, y: Floats, out: Floats, team: Team) -> bool: ...
