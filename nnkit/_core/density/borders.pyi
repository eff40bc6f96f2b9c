from nnkit._core.kdtree.build import Tree
from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats, Ids

def attach_borders(
    tree: Tree, distance: Distance, eps: float, points: Floats, rows: Ids, names: Ids, team: Team
) -> None: ...
