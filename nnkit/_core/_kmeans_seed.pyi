from nnkit._core._brute_scan import Table
from nnkit._core._runtime import Team
from nnkit._core._types import Bits, Doubles

def seed(
    table: Table, everything: Bits, weights: Doubles, first_row: int, shares: Doubles, team: Team
) -> list[int]: ...
