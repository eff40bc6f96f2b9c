from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnkit._core.metric.stored import StoredPoints
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats, Values

WORD_LENGTH: int
WIDTH_STEP: int
MOST_WIDTH: int

class Axes:
    centre: Doubles
    words: NDArray[np.int16]
    def __init__(
        self, centre: Doubles, unit: float, words: Values, skew: float, usual_tail: float
    ) -> None: ...
    def layout(self) -> dict[str, Any]: ...
    def shorten(
        self, points: Floats | StoredPoints, team: Team
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]: ...

def gram_schmidt(gram: Doubles) -> Doubles: ...
