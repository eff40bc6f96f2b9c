from nnkit._core._boruvka import Forest
from nnkit._core._kdtree_build import Tree
from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._core._types import Ids

def search(
    forest: Forest, tree: Tree, distance: Distance, points: Ids, reach: float, team: Team
) -> Ids: ...
