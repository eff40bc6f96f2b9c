from typing import Any

from numpy.typing import NDArray

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats

def project(points: Floats, planes: Doubles, out: NDArray[Any], team: Team) -> None: ...
