import numpy as np
from numpy.typing import NDArray

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

SLOTS: int

def mixed_width(d: int) -> int: ...
def panel_bytes(width: int, n_planes: int) -> int: ...
def row_bytes(width: int) -> int: ...
def choose_homes(squares: Doubles, near: Ids, centres: Floats, team: Team) -> NDArray[np.int32]: ...

class Mixer:
    origin: Doubles
    signs: Floats
    unit: float
    length: float
    width: int
    def __init__(self, origin: Doubles, unit: float, signs: Floats, length: float) -> None: ...
    def mix(self, points: Floats, team: Team) -> Floats: ...
    def code_rows(
        self, mixed: Floats, offsets: Floats, out: NDArray[np.uint8], team: Team
    ) -> None: ...

class Cells:
    centres: Floats
    sizes: Ids
    starts: Ids
    directory: NDArray[np.int32]
    panels: NDArray[np.uint8]
    def __init__(
        self,
        centres: Floats,
        sizes: Ids,
        starts: Ids,
        directory: NDArray[np.int32],
        panels: NDArray[np.uint8],
    ) -> None: ...
    def write(
        self,
        mixed: Floats,
        offsets: Floats,
        first_row: int,
        homes: NDArray[np.int32],
        filled: Ids,
        team: Team,
    ) -> None: ...
