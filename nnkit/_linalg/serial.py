"""Keeping BLAS to one thread where small factorisations alternate with nnkit's kernels.

Each pool spins while it waits for work, so two that take turns run several times slower than one.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  The controller finds only the libraries that are loaded.
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
# The limit is the whole process's, so the first caller sets it and the last one lifts it.
_lock, _limit, _callers = threading.Lock(), ExitStack(), set[object]()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread for a while."""
    caller = object()
    try:
        with _lock:
            _callers.add(caller)
            if len(_callers) == 1:
                _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
    finally:
        with _lock:
            _callers.discard(caller)
            if not _callers:
                _limit.close()
