from numpy.typing import DTypeLike

from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import Floats

def padded_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Floats: ...
def padded(array: Floats, dtype: DTypeLike | None = None) -> Floats: ...
def product(
    a: Floats,
    b: Floats,
    team: Team,
    *,
    centre: Floats | None = None,
    out: Floats | None = None,
    add: bool = False,
    lower: bool = False,
) -> Floats: ...
