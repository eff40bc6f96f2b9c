from nnkit._core.brute.axes import Axes
from nnkit._core.brute.screen import Screen
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Floats, Ids

N_COORDINATES: int

class Decoded:
    width: int
    def __init__(self, screen: Screen, n: int) -> None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Ids) -> Floats: ...
    def errors(self) -> Floats: ...

class Places:
    coordinates: Floats
    def __init__(self, points: Decoded, axes: Axes, team: Team) -> None: ...

class SortedPanels:
    def __init__(
        self, points: Decoded, places: Places, rows: Ids, allowed: BitMask, team: Team
    ) -> None: ...
