"""What pickles hold: public classes, plain values, arrays and a version. Nothing else is named."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import MethodType
from typing import Any, ClassVar, TypeAlias

import numpy as np

from nnkit._migrations import upgrade_model

# Raise it whenever a stored attribute changes, and teach `_migrations` the step.
VERSION = 2
_VERSION_KEY = "_nnkit_version"
_SCALARS = frozenset([type(None), bool, int, float, str])

Parts: TypeAlias = Mapping[str, Callable[[dict[str, Any]], object]]


def aligned(value: Any) -> Any:
    """Return a value with each of its arrays aligned, as kernels need them.

    An array that was unpickled may be a view of a message, at any offset.
    """
    if type(value) in _SCALARS:
        return value
    if isinstance(value, np.ndarray):
        # NumPy calls packed records aligned at any address, but kernels read them as structs.
        is_aligned = value.ctypes.data % 8 == 0 if value.dtype.names else value.flags.aligned
        return value if is_aligned else value.copy()
    if isinstance(value, partial):
        return partial(aligned(value.func), *aligned(value.args), **aligned(value.keywords))
    if isinstance(value, MethodType):
        return MethodType(value.__func__, aligned(value.__self__))
    if type(value) is dict:
        return {name: aligned(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(aligned, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(aligned, value))
    return value


def with_version(state: dict[str, Any]) -> dict[str, Any]:
    """Return a state that says which release's form it has."""
    return {**state, _VERSION_KEY: VERSION}


def check_version(state: dict[str, Any]) -> int:
    """Take the version out of a state, and refuse one from a later release. 0.1.0's is 0."""
    version: int = state.pop(_VERSION_KEY, 0)
    if version > VERSION:
        raise ValueError(
            f"This pickle has version {version}, which is newer than this nnkit's, {VERSION}. "
            "Upgrade nnkit."
        )
    return version


@cache
def _defaults(cls: type) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    return {x.name: x.default for x in parameters if x.default is not x.empty}


class Pickled:
    """A model that stores its attributes, with each private object as the dict of its `state()`."""

    _PARTS: ClassVar[Parts] = {}
    """The attributes that hold such an object or None, and what makes each from its state."""

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        for name in self._PARTS:
            if state.get(name) is not None:
                state[name] = state[name].state()
        return with_version(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = aligned(state)
        if check_version(state) == 0:
            state = upgrade_model(state)
        for name, restore in self._PARTS.items():
            if state.get(name) is not None:
                state[name] = restore(state[name])
        # A parameter that is newer than the pickle has its default.
        cls: type = type(self)
        vars(self).update(_defaults(cls) | state)
