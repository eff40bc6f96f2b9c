from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

def donor_means(
    points: Floats, donors: Ids, columns: Ids, weights: Doubles | None, team: Team
) -> Doubles: ...
def present_sums(rows: Floats, team: Team) -> tuple[Ids, Doubles]: ...
