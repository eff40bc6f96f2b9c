from nnkit._core.kdtree.build import Tree
from nnkit._core.linkage.merging import Clusters
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Ids

class TreeClusters(Clusters):
    def __init__(self, tree: Tree, sizes: Ids, method: str, team: Team) -> None: ...
