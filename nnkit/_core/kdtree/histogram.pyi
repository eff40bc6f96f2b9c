from nnkit._core.kdtree.build import Tree
from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats

def histogram(
    tree: Tree,
    distance: Distance,
    queries: Floats | None,
    radii: Doubles,
    weights: Doubles | None,
    query_weights: Doubles | None,
    team: Team,
) -> Doubles: ...
