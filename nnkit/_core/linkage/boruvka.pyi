from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids

class SpanningForest:
    components: Ids
    ends: Ids
    heights: Doubles
    n_missing: int
    def __init__(self, cores: Doubles, lengths: Doubles, neighbours: Ids, team: Team) -> None: ...
    def begin_round(self) -> Ids: ...
    def end_round(self) -> None: ...
