from nnkit._core._runtime import Team
from nnkit._core._types import Floats

def expectations(
    data: Floats, W: Floats, contrast: str, alpha: float, team: Team
) -> tuple[Floats, Floats]: ...
