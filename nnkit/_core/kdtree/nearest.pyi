from nnkit._core.kdtree.build import Tree
from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask

class TreeNearest:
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
    verbose: bool = False,
) -> TreeNearest: ...
