from nnkit._core._merging import Clusters
from nnkit._core._runtime import Team
from nnkit._core._types import Floats, Ids

class ScanClusters(Clusters):
    def __init__(self, points: Floats, sizes: Ids, method: str, team: Team) -> None: ...
