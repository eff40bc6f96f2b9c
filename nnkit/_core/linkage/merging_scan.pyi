from nnkit._core.linkage.merging import Clusters
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats, Ids

class ScanClusters(Clusters):
    def __init__(self, points: Floats, sizes: Ids, method: str, team: Team) -> None: ...
