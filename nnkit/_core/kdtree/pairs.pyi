from nnkit._core.kdtree.build import Tree
from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.hits import Hits
from nnkit._core.runtime.team import Team

def suits_pairs(tree: Tree, distance: Distance, n_rows: int) -> bool: ...
def near_pairs(
    tree: Tree,
    distance: Distance,
    radius: float,
    n_rows: int,
    hits: Hits,
    team: Team,
    verbose: bool,
) -> None: ...
