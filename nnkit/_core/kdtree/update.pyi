from nnkit._core.kdtree.build import Tree
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats, Ids

class Ledger:
    def __init__(self, tree: Tree) -> None: ...

class Update:
    def __init__(self, ledger: Ledger, points: Floats | None, rows: Ids, team: Team) -> None: ...
    def commit(self) -> None: ...
