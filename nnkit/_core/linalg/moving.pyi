from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

def copied(source: Floats, out: Floats, team: Team) -> Floats: ...
