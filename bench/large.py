"""What blocks cost, from a file and on a Dask cluster: ``python -m bench.large``.

The file is 4 GB, in the temporary folder. The limit on memory is Linux's.
"""

import re
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client

import nnkit
from bench.workload import CORES

ROWS, COLUMNS, CLUSTER_ROWS, CHUNK_ROWS = 8_000_000, 128, 2_000_000, 250_000
ALLOWANCE = 400_000_000


def _seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _fits(module: Any, X: Any, Q: np.ndarray) -> dict[str, Callable[[], object]]:
    return {
        "KMeans(50), 5 iterations": lambda: module.KMeans(50, init=Q[:50], max_iter=5).fit(X),
        "PCA(10)": lambda: module.PCA(10).fit(X),
    }


def _chunk(path: str, first: int) -> Any:
    read = dask.delayed(np.fromfile)(path, "f4", CHUNK_ROWS * COLUMNS, offset=4 * first * COLUMNS)
    return da.from_delayed(read.reshape(-1, COLUMNS), (CHUNK_ROWS, COLUMNS), "f4")


def _on_cluster(X: np.ndarray, Q: np.ndarray, path: str) -> None:
    def jobs(module: Any, X: Any, index: Any) -> dict[str, Callable[[], object]]:
        searches = {
            "1,000 queries": lambda: index.query(Q, 10),
            "1 query": lambda: index.query(Q[0]),
        }
        return searches | _fits(module, X, Q)

    local = {name: _seconds(job) for name, job in jobs(nnkit, X, nnkit.build_index(X)).items()}
    with Client(n_workers=CORES, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        blocks = da.concatenate([_chunk(path, i) for i in range(0, len(X), CHUNK_ROWS)]).persist()
        index = nnkit.distributed.ShardedIndex(blocks)
        for name, job in jobs(nnkit.distributed, blocks, index).items():
            print(f"{name}: {local[name]:.3g} s locally, {_seconds(job):.3g} s on the cluster")


def _from_file(X: np.ndarray, Q: np.ndarray) -> None:
    def jobs(X: np.ndarray) -> dict[str, Callable[[], object]]:
        return {"knn, 1,000 queries": lambda: nnkit.knn(X, Q, k=10)} | _fits(nnkit, X, Q)

    loaded = {name: _seconds(job) for name, job in jobs(np.array(X)).items()}
    used = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    resource.setrlimit(resource.RLIMIT_DATA, (used + ALLOWANCE, resource.RLIM_INFINITY))
    for name, job in jobs(X).items():
        print(f"{name}: {loaded[name]:.3g} s in memory, {_seconds(job):.3g} s from the file")


def main() -> None:
    """Print each job's time beside that for the same rows in one process's memory."""
    rng = np.random.default_rng(0)
    with tempfile.NamedTemporaryFile() as file:
        for _ in range(ROWS // CHUNK_ROWS):
            file.write(rng.random((CHUNK_ROWS, COLUMNS), np.float32))
        file.flush()
        X = np.memmap(file.name, np.float32, "r", shape=(ROWS, COLUMNS))
        Q = rng.random((1000, COLUMNS), np.float32)
        _on_cluster(np.array(X[:CLUSTER_ROWS]), Q, file.name)
        _from_file(X, Q)


if __name__ == "__main__":
    main()
