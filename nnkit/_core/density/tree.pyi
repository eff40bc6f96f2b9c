from nnkit._core.kdtree.build import Tree
from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Ids, Mask

def find_cores(
    tree: Tree,
    distance: Distance,
    eps: float,
    weights: Ids,
    needed: int,
    team: Team,
    verbose: bool = False,
) -> Mask: ...
def link_cores(
    tree: Tree, distance: Distance, eps: float, is_core: Mask, team: Team, verbose: bool = False
) -> Ids: ...
