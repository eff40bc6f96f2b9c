"""Time every call, or those of one family: ``python -m bench.sweep`` (see CONTRIBUTING.md).

nnkit and the peers each have a process, and take turns at each call.
"""

import argparse
import re
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib import import_module
from pathlib import Path

from bench.processes import worker
from bench.sweep import summary
from bench.sweep.calls import Call

FAMILIES = (
    "search",
    "trees",
    "matrices",
    "learners",
    "outliers",
    "kmeans",
    "centres",
    "clusters",
    "decompositions",
    "maps",
)
# Each side repeats a call for this long, and at least twice. Its best time counts.
SECONDS = 0.1
# Long enough for the other side's idle threads to stop spinning.
PAUSE_SECONDS = 0.05


@cache
def _calls(family: str) -> list[Call]:
    return list(import_module(f"bench.sweep.{family}").calls())


def _measure(family: str, number: int, side: str, seed: int) -> summary.Timing:
    warnings.simplefilter("ignore")
    call = _calls(family)[number]
    run = getattr(call, side)(seed)
    time.sleep(PAUSE_SECONDS)
    start, answer, end = time.perf_counter(), run(), time.perf_counter()
    times, deadline = [end - start], time.perf_counter() + SECONDS
    while time.perf_counter() < deadline:
        times.append(timeit.timeit(run, number=1))
    return summary.Timing(min(times), call.loss(answer, seed) if call.loss else 0)


def _race(sides: dict[str, ProcessPoolExecutor], family: str, number: int, seed: int) -> list:
    return [
        pool.submit(_measure, family, number, side, seed).result() for side, pool in sides.items()
    ]


def main() -> None:
    """Print each call's lead, and then a table of the families."""
    parser = argparse.ArgumentParser(description="Time every public call against a peer's.")
    parser.add_argument("families", nargs="*", metavar="family", help=", ".join(FAMILIES))
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the calls that match")
    parser.add_argument("--seed", type=int, default=0, help="of the data")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the table in this page")
    arguments = parser.parse_args()

    results = []
    with worker("nnkit") as ours, worker("peers") as theirs:
        for family in arguments.families or FAMILIES:
            for number, call in enumerate(_calls(family)):
                if re.search(arguments.k, call.name):
                    timings = _race(
                        {"ours": ours, "theirs": theirs}, family, number, arguments.seed
                    )
                    results.append(summary.Result(family, call.name, *timings))
                    print(results[-1], flush=True)
    print("", *summary.table(results), sep="\n")
    if arguments.write:
        summary.write(results, arguments.write)


if __name__ == "__main__":
    # A worker cannot find functions in a package's `__main__`, unless that is imported by name.
    import_module("bench.sweep.__main__").main()
