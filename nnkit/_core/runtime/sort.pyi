from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids

def stable_order(keys: Doubles | Ids, team: Team) -> Ids: ...
