from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

def expectations(
    data: Floats, W: Floats, contrast: str, alpha: float, team: Team
) -> tuple[Floats, Floats]: ...
