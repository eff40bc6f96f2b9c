from collections.abc import Callable
from typing import TypeVar

from nnkit._core.runtime.types import Steps

_T = TypeVar("_T")

class SharedLock:
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...
    def update(self, plan: Callable[[], tuple[_T, Steps]]) -> _T: ...
