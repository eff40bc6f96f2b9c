from nnkit._core.linkage.merging import Clusters
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats, Ids

class MatrixClusters(Clusters):
    def __init__(
        self, distances: Floats, scale: float, sizes: Ids, method: str, team: Team
    ) -> None: ...
