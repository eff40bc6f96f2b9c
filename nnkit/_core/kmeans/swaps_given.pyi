from collections.abc import Callable

from nnkit._core.kmeans.swaps import Swaps
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

class GivenSwaps(Swaps):
    def __init__(
        self,
        distances_from: Callable[[Ids], tuple[Floats, Ids]],
        medoids: Ids,
        weights: Doubles,
        team: Team,
    ) -> None: ...
