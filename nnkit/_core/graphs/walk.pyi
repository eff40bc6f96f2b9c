from typing import Any

from nnkit._core.runtime.types import Ids

def breadth_first(graph: Any, starts: Ids) -> tuple[Ids, Ids]: ...
