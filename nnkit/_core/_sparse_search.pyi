from nnkit._core._hits import Hits
from nnkit._core._runtime import Team
from nnkit._core._sparse_scan import Postings
from nnkit._core._types import Doubles, Ids, Mask, Sparse

def nearest(
    postings: Postings,
    queries: Sparse | None,
    allowed: Mask,
    max_distance: float,
    distances: Doubles,
    ids: Ids,
    team: Team,
) -> None: ...
def within(
    postings: Postings,
    queries: Sparse | None,
    allowed: Mask,
    radii: Doubles,
    hits: Hits,
    team: Team,
) -> None: ...
