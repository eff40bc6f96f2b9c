from numpy.typing import DTypeLike

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

LEAST_ENTRY: float

def scaled_copy(values: Floats, scale: float, team: Team) -> tuple[Floats, Floats, bool]: ...
def misfit(X: Floats, Wt: Floats, H: Floats, squared: bool, team: Team) -> float: ...
def solve(
    X: Floats | None,
    gram: Floats,
    given: Floats,
    l1: float,
    l2: float,
    n_sweeps: int,
    tol: float,
    team: Team,
) -> Floats: ...

class Update:
    def __init__(
        self,
        X: Floats | None,
        shape: tuple[int, int],
        dtype: DTypeLike,
        l1: float,
        l2: float,
        n_sweeps: int,
        tol: float,
        team: Team,
    ) -> None: ...
    def improve(
        self,
        gram: Floats,
        given: Floats,
        start: Floats,
        previous: Floats | None = None,
        reach: float = 0,
    ) -> tuple[Floats, Floats, float]: ...
    def look_at(self, factor: Floats) -> None: ...
    @property
    def gram(self) -> Floats: ...
    @property
    def with_data(self) -> Floats: ...

class Divergence:
    def __init__(
        self, X: Floats, Wt: Floats, l1: float, l2: float, learns: bool, team: Team
    ) -> None: ...
    def __call__(self, H: Floats, n_steps: int = 1) -> tuple[Floats, Floats]: ...
