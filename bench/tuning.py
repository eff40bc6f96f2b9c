"""Building each peer's indexes and finding its fastest settings, once: both are kept on disk."""

import json
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import vectors
from bench.datasets import CACHE
from bench.peers import PEERS, Search
from bench.workload import CORES

FOLDER = CACHE / "indexes"
# Steps of 3%, which bounds how much harder than it must a peer works.
EFFORTS = sorted({round(1.03**power) for power in range(235)})
# Settings are compared on this many queries, and the winner's effort is then fitted to them all.
N_TRIAL_QUERIES = 1000


class Cost(NamedTuple):
    """The time that a call took."""

    seconds: float
    cpu_seconds: float


class Setting(NamedTuple):
    """One way for a peer to search a set."""

    design: tuple
    effort: int
    shortlist: int | None


def timed(call: Callable[[], Any]) -> tuple[Any, Cost]:
    """Return a call's result and its cost."""
    wall, cpu = time.perf_counter(), time.process_time()
    return call(), Cost(time.perf_counter() - wall, time.process_time() - cpu)


def one_by_one(search: Callable, queries: np.ndarray) -> None:
    """Search for each query in turn."""
    for query in queries:
        search(query)


def _kept(path: Path, make: Callable[[], Any]) -> Any:
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def _path(name: str, library: str, *parts: object, suffix: str) -> Path:
    return FOLDER / ("-".join(map(str, [name, library, *parts])) + suffix)


def built(name: str, library: str, design: tuple) -> tuple[Path, Cost]:
    """Return the file of a peer's index of a set, and what building it cost."""
    peer, path = PEERS[library], _path(name, library, *design, suffix=".index")

    def build() -> dict:
        X = vectors.split(name)[0]
        index, cost = timed(partial(peer.build, X, name in vectors.UNIT_ROWS, *design))
        peer.save(index, str(path))
        return cost._asdict()

    return path, Cost(**_kept(path.with_suffix(".build.json"), build))


@cache
def _index(name: str, library: str, design: tuple) -> Any:
    path, n_features = built(name, library, design)[0], vectors.split(name)[0].shape[1]
    return PEERS[library].load(str(path), n_features, name in vectors.UNIT_ROWS)


def searcher(name: str, library: str, setting: Setting, alone: bool = False) -> Search:
    """Return a peer's search on all cores, or on one for queries that come alone."""
    index = _index(name, library, setting.design)
    return PEERS[library].searcher(index, setting.effort, setting.shortlist, 1 if alone else CORES)


@cache
def _recall(name: str, library: str, setting: Setting, n_queries: int) -> float:
    return vectors.recall(
        name, searcher(name, library, setting)(vectors.split(name)[1][:n_queries])
    )


def _least_effort(reaches: Callable[[int], bool], guess: int, most: int) -> int | None:
    """Return the least effort, up to `most`, that reaches: bracket it near a guess, and bisect."""
    efforts = [effort for effort in EFFORTS if effort <= most]
    low = high = min(bisect_left(efforts, guess), len(efforts) - 1)
    step = 3
    while not reaches(efforts[high]):
        if high == len(efforts) - 1:
            return None
        low, high, step = high, min(high + step, len(efforts) - 1), 2 * step
    while low > 0 and reaches(efforts[low]):
        low, high, step = max(low - step, 0), low, 2 * step
    return efforts[bisect_left(efforts, True, low, high, key=reaches)]


def _fit(
    name: str, library: str, setting: Setting, target: float, n_queries: int, most: int
) -> Setting | None:
    """Return a setting with the least effort that reaches the target, if any does."""

    def reaches(effort: int) -> bool:
        return _recall(name, library, setting._replace(effort=effort), n_queries) >= target

    effort = _least_effort(reaches, setting.effort, most)
    return None if effort is None else setting._replace(effort=effort)


def _candidates(name: str, library: str, target: float) -> Iterator[Setting]:
    """Yield each design with each shortlist, the longest first, at the effort that they need."""
    peer = PEERS[library]
    for design in peer.designs(name):
        effort, most = vectors.K, EFFORTS[-1]
        for shortlist in reversed(peer.shortlists):
            guess = Setting(design, effort, shortlist)
            if (setting := _fit(name, library, guess, target, N_TRIAL_QUERIES, most)) is None:
                break
            yield setting
            # No shorter list repays three times the effort of the one before.
            effort, most = setting.effort, min(3 * setting.effort, EFFORTS[-1])


def fastest(name: str, library: str, target: float, alone: bool = False) -> Setting:
    """Return a peer's fastest setting that reaches a recall, for a batch or for queries alone.

    Settings are compared by CPU time, which other programs disturb less than wall time.
    """
    Q = vectors.split(name)[1]

    def cpu_seconds(setting: Setting) -> float:
        search, trial = searcher(name, library, setting, alone), Q[:N_TRIAL_QUERIES]
        run = partial(one_by_one, search, trial[:, None]) if alone else partial(search, trial)
        return min(timed(run)[1].cpu_seconds for _ in range(2))

    def tune() -> Setting:
        for candidate in sorted(_candidates(name, library, target), key=cpu_seconds):
            most = min(2 * candidate.effort, EFFORTS[-1])
            if setting := _fit(name, library, candidate, target, len(Q), most):
                return setting
        raise RuntimeError(f"No setting of {library} reaches recall {target} on {name}.")

    path = _path(name, library, target, "alone" if alone else "batch", suffix=".setting.json")
    design, *knobs = _kept(path, tune)
    return Setting(tuple(design), *knobs)
