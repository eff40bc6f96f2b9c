from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

def tridiagonalise(matrix: Floats, team: Team) -> tuple[Floats, Floats]: ...
