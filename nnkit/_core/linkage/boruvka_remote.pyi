from nnkit._core.kdtree.build import Tree
from nnkit._core.linkage.boruvka import SpanningForest
from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Ids

def search(
    forest: SpanningForest, tree: Tree, distance: Distance, points: Ids, reach: float, team: Team
) -> Ids: ...
