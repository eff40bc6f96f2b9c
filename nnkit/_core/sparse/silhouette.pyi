from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids
from nnkit._core.sparse.postings import Postings

def mean_distances(
    postings: Postings, labels: Ids, starts: Ids, team: Team, verbose: bool = False
) -> tuple[Doubles, Doubles]: ...
