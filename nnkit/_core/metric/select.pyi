from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

def select(
    values: Floats,
    offsets: Ids,
    columns: Ids | None,
    skip_own: bool,
    distances: Doubles,
    rows: Ids,
    team: Team,
) -> None: ...
