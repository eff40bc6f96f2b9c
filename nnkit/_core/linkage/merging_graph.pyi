from nnkit._core.linkage.merging import Clusters
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids

class GraphClusters(Clusters):
    def __init__(
        self, sizes: Ids, edges: Ids, values: Doubles, method: str, team: Team
    ) -> None: ...
