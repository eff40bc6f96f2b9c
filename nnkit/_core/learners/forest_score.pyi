import numpy as np
from numpy.typing import NDArray

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

def score(
    data: Floats,
    nodes: NDArray[np.void],
    lengths: Doubles,
    sizes: Ids,
    depth: int,
    team: Team,
    verbose: bool,
) -> Doubles: ...
