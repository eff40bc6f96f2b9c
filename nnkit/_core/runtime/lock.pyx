"""A lock that queries share and updates hold alone. Its counts are guarded by the GIL."""

from _thread import allocate_lock
from time import sleep

from nnkit._core.system.forks import after_fork

cdef double POLL_SECONDS = 1e-4

# The threads that held a lock do not exist in a forked child, so there every lock starts afresh.
cdef long forks = 0


def _count_fork():
    global forks
    forks += 1


after_fork(_count_fork)


cdef class SharedLock:
    """Readers use `with lock:`, which costs next to nothing while no writer is about."""

    cdef Py_ssize_t n_readers, n_writers
    cdef long forks
    cdef object gate

    def __init__(self):
        self.reset()

    cdef int reset(self) except -1:
        self.n_readers, self.n_writers, self.forks, self.gate = 0, 0, forks, allocate_lock()
        return 0

    def __enter__(self):
        if self.forks != forks:
            self.reset()
        if self.n_writers:
            with self.gate:
                self.n_readers += 1
        else:
            self.n_readers += 1

    def __exit__(self, kind, error, traceback):
        self.n_readers -= 1

    def update(self, plan):
        """With no reader about, call `plan`, take the steps that it gives, and return its result.

        Steps must be compiled callables that cannot fail. No bytecode then runs between the first
        and the last, so neither Ctrl-C nor a fork can find an update half made.
        """
        if self.forks != forks:
            self.reset()
        self.n_writers += 1
        try:
            with self.gate:
                while self.n_readers:
                    sleep(POLL_SECONDS)
                result, steps = plan()
                for step in steps:
                    step()
                return result
        finally:
            self.n_writers -= 1
