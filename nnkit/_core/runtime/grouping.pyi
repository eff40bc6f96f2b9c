from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Ids

def by_label(labels: Ids, n_labels: int, team: Team) -> tuple[Ids, Ids]: ...
