from nnkit._core.linkage.merging import Clusters
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Ids, Sparse

class SparseClusters(Clusters):
    def __init__(self, points: Sparse, sizes: Ids, method: str, team: Team) -> None: ...
