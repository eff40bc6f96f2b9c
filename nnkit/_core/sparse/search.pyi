from nnkit._core.runtime.hits import Hits
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids, Mask, Sparse
from nnkit._core.sparse.postings import Postings

def nearest(
    postings: Postings,
    queries: Sparse | None,
    allowed: Mask,
    max_distance: float,
    distances: Doubles,
    ids: Ids,
    team: Team,
    verbose: bool = False,
) -> None: ...
def within(
    postings: Postings,
    queries: Sparse | None,
    allowed: Mask,
    radii: Doubles,
    hits: Hits,
    team: Team,
    verbose: bool = False,
) -> None: ...
