import numpy as np
from numpy.typing import NDArray

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask

def grow(
    data: Floats,
    samples: Ids,
    columns: Ids,
    average_lengths: Doubles,
    depth: int,
    seed: int,
    team: Team,
) -> tuple[NDArray[np.void], Doubles, Ids, Mask]: ...
