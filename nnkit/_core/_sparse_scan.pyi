from nnkit._core._metric import Distance
from nnkit._core._types import Sparse

class Postings:
    def __init__(self, points: Sparse, distance: Distance) -> None: ...
