from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Ids, Mask
from nnkit._core.sparse.postings import Postings

def find_cores(
    postings: Postings, eps: float, weights: Ids, needed: int, team: Team, verbose: bool = False
) -> Mask: ...
def link_cores(postings: Postings, eps: float, team: Team, verbose: bool = False) -> Ids: ...
