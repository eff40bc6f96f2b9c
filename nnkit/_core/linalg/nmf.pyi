from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

LEAST_ENTRY: float

def descend(
    gram: Floats, targets: Floats, factor: Floats, n_sweeps: int, tol: float, team: Team
) -> None: ...
def divergence_pass(
    X: Floats,
    W: Floats,
    H: Floats,
    denominators: Floats | None,
    l2: float,
    sums_for_H: bool,
    with_loss: bool,
    team: Team,
) -> tuple[Floats, float]: ...
