from typing import Any

import numpy as np

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Ids, Values

class StoredPoints:
    dtype: np.dtype[Any]
    shape: tuple[int, int]
    def __init__(
        self, values: Values, terms: Doubles | None = None, factors: Doubles | None = None
    ) -> None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, which: Ids | slice) -> Floats: ...
    def decoded(self, which: Ids | slice, team: Team) -> Floats: ...
