from typing import Any

from numpy.typing import NDArray

from nnkit._core._runtime import Team
from nnkit._core._types import Doubles, Floats

def project(points: Floats, planes: Doubles, out: NDArray[Any], team: Team) -> None: ...
