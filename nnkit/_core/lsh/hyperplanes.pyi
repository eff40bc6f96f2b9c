from typing import Any

from numpy.typing import NDArray

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Doubles, Floats

def write_signs(points: Floats, planes: Doubles, bits: NDArray[Any], team: Team) -> None: ...
def median_products(points: Floats, normals: Doubles, team: Team) -> Doubles: ...
