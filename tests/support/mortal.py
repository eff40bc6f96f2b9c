"""A fault for Dask workers, which can import this module."""

import os

from distributed import WorkerPlugin


class Die(WorkerPlugin):
    """Kills one worker as it begins its n-th task."""

    def __init__(self, pid, n):
        self.pid, self.n = pid, n

    def transition(self, key, start, finish, **_):
        self.n -= finish == "executing"
        if self.n == 0 and os.getpid() == self.pid:
            os._exit(1)
