from nnkit._core.runtime.types import Doubles, Ids

class Clusters:
    ends: Ids
    costs: Doubles
    def merge_mutual(self) -> None: ...
    def merge_cheapest(self) -> None: ...
