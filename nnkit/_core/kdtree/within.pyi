from nnkit._core.kdtree.build import Tree
from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.hits import Hits
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask

def within(
    tree: Tree,
    distance: Distance,
    queries: Floats,
    query_rows: Ids | None,
    allowed: Mask | None,
    radii: Doubles,
    hits: Hits,
    team: Team,
    verbose: bool = False,
) -> None: ...
