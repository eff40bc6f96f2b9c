from typing import Any

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids

def memberships(
    tree: Any,
    peaks: Doubles,
    homes: Ids,
    heights: Doubles,
    distances: Doubles,
    offsets: Ids,
    gentle: bool,
    out: Doubles,
    team: Team,
) -> None: ...
