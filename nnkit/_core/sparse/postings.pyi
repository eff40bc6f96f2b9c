from nnkit._core.metric.distance import Distance
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Sparse

class Postings:
    def __init__(self, points: Sparse, distance: Distance, team: Team = ...) -> None: ...
    def followed_by(self, points: Sparse) -> Postings: ...
