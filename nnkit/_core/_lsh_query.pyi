from nnkit._core._brute_scan import Table
from nnkit._core._lsh_tables import Sketches, Tables
from nnkit._core._runtime import Team
from nnkit._core._types import Bits, Doubles, Floats, Ids

def nearest(
    table: Table,
    live: Bits,
    sketches: Sketches,
    tables: Tables,
    flips: Ids,
    n_candidates: int,
    n_finalists: int,
    queries: Floats,
    own_rows: Ids | None,
    max_distance: float,
    distances: Doubles,
    rows: Ids,
    team: Team,
) -> int: ...
