from nnkit._core._hits import Hits
from nnkit._core._kdtree_build import Tree
from nnkit._core._metric import Distance
from nnkit._core._runtime import Team
from nnkit._core._types import Doubles, Floats, Ids, Mask

def within(
    tree: Tree,
    distance: Distance,
    queries: Floats,
    query_rows: Ids | None,
    allowed: Mask | None,
    radii: Doubles,
    hits: Hits,
    team: Team,
) -> None: ...
