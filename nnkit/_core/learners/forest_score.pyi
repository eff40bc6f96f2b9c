import numpy as np
from numpy.typing import NDArray

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask

def score(
    data: Floats,
    nodes: NDArray[np.void],
    lengths: Doubles,
    sizes: Ids,
    depth: int,
    gaps_right: Mask | None,
    team: Team,
    verbose: bool,
) -> Doubles: ...
def savings(
    data: Floats,
    nodes: NDArray[np.void],
    lengths: Doubles,
    sizes: Ids,
    depth: int,
    gaps_right: Mask | None,
    team: Team,
) -> tuple[Ids, Doubles]: ...
