from nnkit._core._kdtree_build import Tree
from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._core._types import Floats, Ids

class Filter:
    def __init__(self, tree: Tree, k: int, distance: Distance, team: Team) -> None: ...
    def assign(self, centres: Floats, labels: Ids) -> None: ...
