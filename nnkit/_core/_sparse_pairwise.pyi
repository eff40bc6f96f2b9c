from nnkit._core._runtime import Team
from nnkit._core._sparse_scan import Postings
from nnkit._core._types import Floats, Sparse

def pairwise(postings: Postings, queries: Sparse | None, out: Floats, team: Team) -> bool: ...
