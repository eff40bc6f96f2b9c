"""Measure approximate indexes' speed against recall: ``python -m bench.recall docs/recall.svg``.

Each library lives in its own process. They take turns, and each one's best times count.
"""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bench import recall_report, vectors
from bench.entrants import OURS, Figures, measure
from bench.peers import PEERS
from bench.processes import PAUSE_SECONDS, add_levels, worker
from bench.race import OUT_OF_THE_RACE

LIBRARIES = (*OURS, *PEERS)


def _contending(results: dict[str, Figures]) -> list[str]:
    """Return `IVFIndex`, and whichever others are near the best peer at something."""
    best = np.max([results[each].speeds for each in results if each in PEERS] or [0], axis=0)
    return [
        library
        for library, figures in results.items()
        if library == "IVFIndex" or np.any(OUT_OF_THE_RACE * figures.speeds >= best)
    ]


def compare(
    name: str, libraries: list[str], n_rounds: int, level: str | None
) -> dict[str, Figures]:
    """Time the libraries on a set."""
    vectors.kth_distances(name)
    with ExitStack() as stack:
        workers = {library: stack.enter_context(worker(library, level)) for library in libraries}

        def turn(library: str) -> Figures:
            time.sleep(PAUSE_SECONDS)
            return workers[library].submit(measure, name, library).result()

        results = {library: turn(library) for library in libraries}
        for _ in range(n_rounds - 1):
            for library in _contending(results):
                results[library].keep_best(turn(library))
    return results


def main() -> None:
    """Print a table for each set named on the command line, or for all, and draw their chart."""
    parser = argparse.ArgumentParser(description="Measure speed against recall.")
    parser.add_argument("chart", type=Path, help="the .svg or .png file to draw")
    parser.add_argument("names", nargs="*", metavar="set", help=", ".join(vectors.SETS))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each library")
    add_levels(parser)
    arguments = parser.parse_args()
    if arguments.chart.suffix not in (".svg", ".png"):
        parser.error("name the chart's .svg or .png file first")
    if unknown := set(arguments.names) - set(vectors.SETS):
        parser.error(f"no such set: {', '.join(sorted(unknown))}")

    results = {}
    for name in arguments.names or vectors.SETS:
        results[name] = compare(name, arguments.libraries, arguments.rounds, arguments.level)
        print(recall_report.table(name, results[name]), flush=True)
    recall_report.chart(results, arguments.chart)


if __name__ == "__main__":
    main()
