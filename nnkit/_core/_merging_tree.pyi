from nnkit._core._kdtree_build import Tree
from nnkit._core._merging import Clusters
from nnkit._core._runtime import Team
from nnkit._core._types import Ids

class TreeClusters(Clusters):
    def __init__(self, tree: Tree, sizes: Ids, method: str, team: Team) -> None: ...
