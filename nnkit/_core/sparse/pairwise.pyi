from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats, Sparse
from nnkit._core.sparse.postings import Postings

def pairwise(
    postings: Postings, queries: Sparse | None, out: Floats, team: Team, verbose: bool = False
) -> bool: ...
def paired(distance: Distance, x: Sparse, y: Sparse, out: Floats, team: Team) -> bool: ...
