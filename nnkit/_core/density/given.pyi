from typing import Any

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Ids, Mask

def cluster(matrix: Any, eps: float, weights: Ids, needed: int, team: Team) -> tuple[Mask, Ids]: ...
def nearest_cores(matrix: Any, eps: float, is_core: Mask, team: Team) -> Ids: ...
