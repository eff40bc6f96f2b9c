import numpy as np
from numpy.typing import NDArray

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

class Tree:
    points: Floats
    rows: Ids
    nodes: NDArray[np.void]
    boxes: Doubles
    n_nodes: int
    n_slots: int
    def __init__(
        self, points: Floats, rows: Ids | None, leaf_size: int, midpoint: bool, team: Team
    ) -> None: ...
