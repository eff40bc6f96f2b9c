from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

def secular_eigenpairs(
    diagonal: Floats, z: Floats, k: int, team: Team
) -> tuple[Floats, Floats]: ...
