from collections.abc import Callable, Iterable

from nnkit._core.brute.scan import ScanPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids

class Seeding:
    def choose(self, first_share: float, shares: Doubles) -> list[int]: ...

class GivenSeeding(Seeding):
    def __init__(
        self,
        distances_from: Callable[[Ids], Iterable[tuple[int, Doubles]]],
        weights: Doubles,
        d: int,
        n_trials: int,
        team: Team,
    ) -> None: ...

class LaneSeeding(Seeding):
    def __init__(self, points: Floats, weights: Doubles, n_trials: int, team: Team) -> None: ...

class ScreenedSeeding(Seeding):
    def __init__(
        self, table: ScanPoints, everything: BitMask, weights: Doubles, n_trials: int, team: Team
    ) -> None: ...
