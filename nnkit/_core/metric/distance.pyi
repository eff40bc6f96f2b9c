from collections.abc import Callable

from nnkit._core.runtime.types import Doubles

class Distance:
    has_tree_bounds: bool
    def __init__(
        self,
        formula: str,
        report: str,
        d: int,
        p: float = 2,
        radius: float = 1,
        counts_bits: bool = False,
    ) -> None: ...
    def in_box(self, periods: Doubles) -> None: ...
    def span(self, distance: float) -> float: ...
    def measure_by(self, callback: Callable[[Doubles, Doubles], Doubles]) -> None: ...
    def reported(self, keys: Doubles) -> Doubles: ...

def squared_euclidean(d: int) -> Distance: ...
