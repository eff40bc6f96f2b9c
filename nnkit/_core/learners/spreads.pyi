from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids
from nnkit._core.sparse.rows import CsrRows

def class_squares(
    points: Floats | CsrRows, codes: Ids, counts: Ids, means: Doubles, team: Team
) -> Doubles: ...
def shrink(
    centroids: Doubles,
    overall: Doubles,
    class_errors: Doubles,
    column_errors: Doubles,
    threshold: float | None,
    team: Team,
) -> tuple[Doubles, Doubles]: ...
