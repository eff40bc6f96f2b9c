from nnkit._core.brute.scan import Table
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Bits, Doubles

def seed(
    table: Table, everything: Bits, weights: Doubles, first_row: int, shares: Doubles, team: Team
) -> list[int]: ...
