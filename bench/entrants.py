"""What a library's process does for `bench.recall`: ready its searches, and time them."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from bench import tuning, vectors
from bench.peers import PEERS
from bench.tuning import Cost, one_by_one, timed

OURS = ("IVFIndex", "LSHIndex", "BruteForce")
TARGETS = (0.9, 0.95, 0.99)
# The recall at which single queries, builds and sizes are reported.
MAIN_TARGET = 0.95
N_WARMING_QUERIES = 300
# Single queries are timed a handful at a time, until they run out or this many seconds pass.
ALONE_SECONDS = 0.3
HANDFUL = 20


@dataclass
class Figures:
    """A library's results on a set. Recalls and batch speeds are in the order of `TARGETS`."""

    recalls: np.ndarray
    queries_per_second: np.ndarray
    microseconds_alone: float
    build: Cost
    size_over_data: float

    @property
    def speeds(self) -> np.ndarray:
        """Queries a second in each batch, and then alone."""
        return np.append(self.queries_per_second, 1e6 / self.microseconds_alone)

    def keep_best(self, other: "Figures") -> None:
        self.queries_per_second = np.maximum(self.queries_per_second, other.queries_per_second)
        self.microseconds_alone = min(self.microseconds_alone, other.microseconds_alone)


@cache
def _our_index(name: str, library: str, target: float | None) -> tuple:
    import nnkit

    settings = {} if target is None else {"target_recall": target, "random_state": 0}
    return timed(partial(getattr(nnkit, library), vectors.split(name)[0], **settings))


def _aim(library: str, target: float) -> float | None:
    return None if library == "BruteForce" else target


def _searcher(name: str, library: str, target: float | None, alone: bool = False) -> Callable:
    if library in PEERS:
        return tuning.searcher(name, library, tuning.fastest(name, library, target, alone), alone)
    index = _our_index(name, library, target)[0]
    return lambda Q: index.query(Q, vectors.K).indices


@cache
def _build(name: str, library: str) -> tuple[Cost, int]:
    """Return the cost of the index for the main target, and its bytes when saved."""
    if library in PEERS:
        path, cost = tuning.built(name, library, tuning.fastest(name, library, MAIN_TARGET).design)
        return cost, path.stat().st_size
    index, cost = _our_index(name, library, _aim(library, MAIN_TARGET))
    with tempfile.TemporaryDirectory() as folder:
        index.save(path := Path(folder) / "index")
        return cost, path.stat().st_size


def _batch(name: str, library: str, target: float | None) -> tuple[float, float]:
    """Return the recall and the queries a second."""
    search, Q = _searcher(name, library, target), vectors.split(name)[1]
    search(Q[:N_WARMING_QUERIES])
    ids, cost = timed(partial(search, Q))
    return vectors.recall(name, ids), len(Q) / cost.seconds


def _microseconds_alone(name: str, library: str) -> float:
    search, Q = _searcher(name, library, _aim(library, MAIN_TARGET), True), vectors.split(name)[1]
    warming, *handfuls = np.split(Q[:, None] if library in PEERS else Q, len(Q) // HANDFUL)
    one_by_one(search, warming)
    seconds = []
    for handful in handfuls:
        seconds.append(timed(partial(one_by_one, search, handful))[1].seconds)
        if sum(seconds) > ALONE_SECONDS:
            break
    return 1e6 * np.mean(seconds) / HANDFUL


def measure(name: str, library: str) -> Figures:
    """Time a library on a set once, after any building and tuning that it needs."""
    cost, n_bytes = _build(name, library)
    batch = cache(partial(_batch, name, library))
    recalls, speeds = np.transpose([batch(_aim(library, target)) for target in TARGETS])
    size = n_bytes / vectors.split(name)[0].nbytes
    return Figures(recalls, speeds, _microseconds_alone(name, library), cost, size)
