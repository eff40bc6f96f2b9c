from collections.abc import Callable

from nnkit._core.brute.scan import ScanPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids

class Swaps:
    def result(self) -> tuple[Ids, float]: ...
    def labels(self) -> Ids: ...
    def improve(self, candidates: Ids) -> int: ...

class GivenSwaps(Swaps):
    def __init__(
        self,
        distances_from: Callable[[Ids], tuple[Floats, Ids]],
        medoids: Ids,
        weights: Doubles,
        team: Team,
    ) -> None: ...

class ScreenedSwaps(Swaps):
    def __init__(
        self, table: ScanPoints, order: Ids, everything: BitMask, medoids: Ids, weights: Doubles, team: Team
    ) -> None: ...
