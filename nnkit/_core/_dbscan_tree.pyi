from nnkit._core._kdtree_build import Tree
from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._core._types import Ids, Mask

def find_cores(
    tree: Tree, distance: Distance, eps: float, weights: Ids, needed: int, team: Team
) -> Mask: ...
def link_cores(tree: Tree, distance: Distance, eps: float, is_core: Mask, team: Team) -> Ids: ...
