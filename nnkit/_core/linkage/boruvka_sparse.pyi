from nnkit._core.linkage.boruvka import SpanningForest
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Ids
from nnkit._core.sparse.postings import Postings

def search(forest: SpanningForest, postings: Postings, points: Ids, team: Team) -> None: ...
