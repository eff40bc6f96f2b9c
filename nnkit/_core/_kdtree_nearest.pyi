from nnkit._core._kdtree_build import Tree
from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._core._types import Doubles, Floats, Ids, Mask

class Nearest:
    n_scans: int

def nearest(
    tree: Tree,
    distance: Distance,
    queries: Floats,
    query_rows: Ids | None,
    allowed: Mask | None,
    max_distance: float,
    distances: Doubles,
    rows: Ids,
    team: Team,
) -> Nearest: ...
