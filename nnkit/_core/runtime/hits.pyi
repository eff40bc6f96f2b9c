from collections.abc import Callable

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Ids

UNANSWERED: int

class Hits:
    counts: Ids
    pairs: bool
    def __init__(
        self, n_queries: int, *, count_only: bool = False, by_id: bool = False, pairs: bool = False
    ) -> None: ...
    def sum_counts(self, team: Team) -> tuple[Ids, int]: ...
    def gather(
        self, search: Callable[[Hits], None], distances: Doubles | None, ids: Ids, team: Team
    ) -> None: ...
