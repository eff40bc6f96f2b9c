from nnkit._core._types import Doubles, Ids

class Clusters:
    ends: Ids
    costs: Doubles
    def merge_mutual(self) -> None: ...
    def merge_cheapest(self) -> None: ...
