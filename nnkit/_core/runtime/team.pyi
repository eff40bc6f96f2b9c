from typing import Any

from numpy.typing import DTypeLike, NDArray

SIMD_LEVEL: str
OPENMP: bool

def supported_levels() -> list[str]: ...
def aligned_zeros(n: int, dtype: DTypeLike) -> NDArray[Any]: ...

class Team:
    n_jobs: int
    def __init__(self, n_jobs: int = -1) -> None: ...
    def size(self) -> int: ...
