import numpy as np
from numpy.typing import NDArray

from nnkit._core.metric.stored import StoredPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids

N_PLANES: int
PLANE_LIMIT: int

class Sketches:
    shortest: float
    def __init__(self, centre: Doubles, unit: float, planes: NDArray[np.int8]) -> None: ...
    def write(self, points: Floats | StoredPoints, first: int, team: Team) -> Sketches: ...

class HashTables:
    n_tables: int
    n_bits: int
    n_rows: int
    slot_bits: int
    def __init__(
        self, sketches: Sketches, picks: Ids, slot_bits: int, live: BitMask, n_rows: int, team: Team
    ) -> None: ...
    def remove(self, dead: Ids, live: BitMask) -> None: ...

def draw_planes(rng: np.random.Generator, d: int) -> NDArray[np.int8]: ...
