from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

def project(
    data: Floats,
    centre: Floats,
    axes: Floats,
    out: Floats,
    team: Team,
    offset: Floats | None = None,
    precise: bool = True,
) -> bool: ...
