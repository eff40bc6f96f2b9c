from nnkit._core.kdtree.build import Tree
from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats, Ids

class TreeAssigner:
    def __init__(self, tree: Tree, k: int, distance: Distance, team: Team) -> None: ...
    def assign(self, centres: Floats, labels: Ids) -> None: ...
