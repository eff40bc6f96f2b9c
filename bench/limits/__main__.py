"""Import time, peak memory, and growth at ten times the rows: ``python -m bench.limits``.

Each job has a process of its own. Memory is read from Linux's /proc.
"""

import argparse
import ctypes
import multiprocessing
import re
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bench.limits.jobs import JOBS, Job

IMPORT = """
import time, numpy
start = time.perf_counter()
import nnkit
nnkit.knn(numpy.eye(3), k=1)
print(time.perf_counter() - start)
"""
HEADER = """\
| Job | Data | Seconds | Growth | Extra MB | Budget | Right |
|---|---|--:|--:|--:|--:|--:|"""
WARMING_ROWS = 2000


def _status(name: str) -> int:
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _size(value: Any) -> int:
    """Return the bytes of the arrays in a value. An index or a model counts as none."""
    if isinstance(value, tuple):
        return sum(map(_size, value))
    if sparse.issparse(value):
        return sum(map(_size, vars(value).values()))
    if hasattr(value, "memory_usage"):
        return int(value.memory_usage().sum())
    return value.nbytes if isinstance(value, np.ndarray) else 0


def _run(job: Job, n: int) -> tuple[tuple, Any, float, int]:
    """Return the inputs, the result, the seconds, and the peak bytes beyond those two."""
    inputs = job.inputs(np.random.default_rng(0), n)
    ctypes.CDLL(None).malloc_trim(0)  # or the job could reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, start = _status("VmRSS"), time.perf_counter()
    result = job.run(*inputs)
    seconds = time.perf_counter() - start
    return inputs, result, seconds, max(_status("VmHWM") - before - _size(result), 0)


def _row(name: str) -> str:
    job = JOBS[name]
    warnings.simplefilter("ignore", UserWarning)  # of graphs in parts, and fits cut short
    _run(job, min(job.n, WARMING_ROWS))
    usual = _run(job, job.n)[2]
    inputs, result, seconds, extra = _run(job, 10 * job.n)
    n, d = inputs[0].shape
    budget = 2 * _size(inputs[0]) + (200 + job.graph_bytes) * n + 64e6
    right = "" if job.check is None else f"{job.check(result, *inputs):.3g}"
    return (
        f"| {name} | {n:,} x {d:,} | {seconds:.2f} | {seconds / usual:.0f}x "
        f"| {extra / 1e6:,.0f} | {budget / 1e6:,.0f} | {right} |"
    )


def main() -> None:
    """Print a table of the jobs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only jobs whose names match")
    pattern = parser.parse_args().k
    if not pattern:
        command = [sys.executable, "-P", "-c", IMPORT]
        seconds = min(float(subprocess.check_output(command)) for _ in range(5))
        print(f"Import and first search: {1000 * seconds:.0f} ms\n")
    print(HEADER, flush=True)
    for name in filter(re.compile(pattern).search, JOBS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            print(process.submit(_row, name).result(), flush=True)


if __name__ == "__main__":
    main()
