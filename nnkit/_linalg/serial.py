"""Keeping BLAS to one thread where small factorisations alternate with nnkit's kernels.

Each pool spins while it waits for work, so two that take turns run several times slower than one.
Threaded OpenBLAS also allocates in each product, and ends the process if that fails.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  The controller finds only the libraries that are loaded.
from threadpoolctl import ThreadpoolController

from nnkit._core.runtime.lock import SharedLock
from nnkit._core.system.forks import around_fork

# Up to this size LAPACK starts no threads, and limiting them takes longer than it does.
_UNTHREADED_SIZE = 12

_controller = cache(ThreadpoolController)
# The limit is the whole process's, so the first caller sets it and the last one lifts it.
_lock, _limits, _callers = SharedLock(), list[Any](), set[int]()
around_fork(after_in_child=lambda: _callers.intersection_update([threading.get_ident()]))


@contextmanager
def serial_blas(size: float = math.inf) -> Iterator[None]:
    """Limit BLAS to one thread for a while, in which no matrix has a side above `size`."""
    caller = threading.get_ident()
    if size <= _UNTHREADED_SIZE or caller in _callers:
        yield
        return
    try:
        with _lock.writing():
            _callers.add(caller)
            if not _limits:
                _limits.append(_controller().limit(limits=1, user_api="blas"))
        # threadpoolctl heeds only one thread until that leaves a `with`, and the caller that lifts
        # the limit may be another.
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        with _lock.writing():
            _callers.discard(caller)
            if _limits and not _callers:
                with _limits.pop():
                    pass
