from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

def asymmetric_entry(
    matrix: Floats, slack: float, share: float, team: Team
) -> tuple[int, int] | None: ...
