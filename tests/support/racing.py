"""Making threads race."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor


def together(calls):
    """Start the calls at one moment, each on its own thread, and return their results."""
    start, interval = threading.Barrier(len(calls)), sys.getswitchinterval()

    def run(call):
        start.wait()
        return call()

    sys.setswitchinterval(1e-5)  # so that they also interleave under the GIL
    try:
        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(run, calls))
    finally:
        sys.setswitchinterval(interval)
