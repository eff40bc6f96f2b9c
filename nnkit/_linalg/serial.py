"""Keeping BLAS to one thread where small factorisations alternate with nnkit's kernels.

Each pool spins while it waits for work, so two that take turns run several times slower than one.
Threaded OpenBLAS also allocates in each product, and ends the process if that fails.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  The controller finds only the libraries that are loaded.
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
# The limit is the whole process's, so the first caller sets it and the last one lifts it.
_lock, _limits, _callers = threading.Lock(), list[Any](), set[object]()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread for a while."""
    caller = object()
    try:
        with _lock:
            _callers.add(caller)
            if not _limits:
                _limits.append(_controller().limit(limits=1, user_api="blas"))
        # threadpoolctl heeds only one thread until that leaves a `with`, and the caller that lifts
        # the limit may be another.
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        with _lock:
            _callers.discard(caller)
            if _limits and not _callers:
                with _limits.pop():
                    pass
