"""The public names. Each is listed once, in its module's `__init__.pyi`, and loads on first use.

Editors and type checkers read those stubs too. A program pays only for what it calls.
"""

import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TypeVar

from nnkit._core.system.forks import around_fork

_Class = TypeVar("_Class", bound=type)
# The names in these modules are found only in their own package, and not in `nnkit` itself.
_APART = ("nnkit.distributed", "nnkit.spatial", "nnkit.neighbors._trees")
# Threads that import different parts of scikit-learn at once can deadlock, so they take turns.
_loading = [threading.RLock()]
around_fork(after_in_child=lambda: _loading.append(threading.RLock()))


@cache
def homes(package: str) -> dict[str, str]:
    """Return the module that defines each name in a package's stub."""
    import ast

    with open(f"{import_module(package).__file__}i", "rb") as stub:
        statements = ast.parse(stub.read()).body
    found: dict[str, str] = {}
    for statement in statements:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            name = statement.names[0].name
            if name == "*":
                starred = {x: homes(statement.module)[x] for x in _exported(statement.module)}
                found |= {x: home for x, home in starred.items() if not home.startswith(_APART)}
            else:
                found[name] = statement.module
    return found


def _exported(package: str) -> list[str]:
    """Return the names in a package's stub, other than its own modules."""
    return sorted(name for name, home in homes(package).items() if home != package)


def load_lazily(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`."""

    def find(name: str) -> object:
        if name == "__all__":
            return _exported(package)
        if name.startswith("_") or name not in homes(package):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = homes(package)[name]
        if home == package:
            return import_module(f"{package}.{name}")
        with _loading[-1]:
            value = vars(sys.modules[package])[name] = getattr(import_module(home), name)
        return value

    return find, lambda: sorted(homes(package))


def public(kind: _Class) -> _Class:
    """Have pickles name a class as users import it, so that its own module is free to move."""
    depth = 2 if kind.__module__.startswith(_APART) else 1
    kind.__module__ = ".".join(kind.__module__.split(".")[:depth])
    return kind
