from collections.abc import Callable
from typing import Any, TypeVar

_Method = TypeVar("_Method")

def available_if(check: Callable[[Any], bool]) -> Callable[[_Method], _Method]: ...
