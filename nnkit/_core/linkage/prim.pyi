from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids

def spanning_edges(
    distances: Floats, cores: Doubles, alpha: float, team: Team
) -> tuple[Ids, Doubles]: ...
