"""Race nnkit against its peers: ``python -m bench.race`` (see CONTRIBUTING.md).

Each contender lives in its own process. They take turns, so that a noisy machine slows them
alike, and each one's best time counts.
"""

import argparse
import multiprocessing
import time
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from bench import report
from bench.processes import PAUSE_SECONDS, SPAWN, set_environment
from bench.workload import Run, Workload
from bench.workloads import WORKLOADS

# A peer this many times slower than the fastest right one is not run again.
OUT_OF_THE_RACE = 3


def _seconds(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _serve(pipe: Connection, name: str, library: str) -> None:
    """Find the fastest setting that is good enough, send its score, and then time it on request."""
    workload = WORKLOADS[name]
    inputs = workload.load()
    judge, best = workload.judge(*inputs), None
    settings = list(workload.contenders[library](*inputs))
    for run in settings:
        score = judge(run())
        rank = (-min(score, workload.least_score), _seconds(run) if len(settings) > 1 else 0)
        if best is None or rank < best[0]:
            best = (rank, score, run)
    _, score, run = best
    pipe.send(score)
    while pipe.recv():
        pipe.send(_seconds(run))
    # joblib's idle workers would keep the process for minutes.
    import_module("joblib.externals.loky").get_reusable_executor().shutdown()


@dataclass
class Contender:
    """A library's process, and how it has done so far."""

    process: multiprocessing.process.BaseProcess
    pipe: Connection
    score: float
    seconds: float = np.inf

    def run_again(self) -> None:
        time.sleep(PAUSE_SECONDS)
        self.pipe.send(True)
        self.seconds = min(self.seconds, self.pipe.recv())


def _start(workload: Workload, library: str, avx2: bool) -> Contender:
    set_environment(library, avx2)
    pipe, other_end = SPAWN.Pipe()
    process = SPAWN.Process(target=_serve, args=(other_end, workload.name, library))
    process.start()
    other_end.close()
    return Contender(process, pipe, pipe.recv())


def race(workload: Workload, n_rounds: int, avx2: bool) -> report.Result:
    """Time every contender on one workload."""
    contenders = {name: _start(workload, name, avx2) for name in workload.contenders}
    peers = [contenders[name] for name in contenders if name != "nnkit"]
    for turn in range(n_rounds):
        lead = min(
            (peer.seconds for peer in peers if peer.score >= workload.least_score), default=np.inf
        )
        for name, contender in contenders.items():
            if turn == 0 or name == "nnkit" or contender.seconds <= OUT_OF_THE_RACE * lead:
                contender.run_again()
    for contender in contenders.values():
        contender.pipe.send(False)
        contender.process.join()
    if contenders["nnkit"].score < workload.least_score:
        raise SystemExit(f"nnkit scored too low on {workload.name}.")
    return report.Result(
        workload,
        {name: contender.seconds for name, contender in contenders.items()},
        {name: contender.score for name, contender in contenders.items()},
    )


def main() -> None:
    """Run the workloads named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description="Race nnkit against its peers.")
    parser.add_argument("names", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each contender")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the results in this page")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    for name in arguments.names or WORKLOADS:
        result = race(WORKLOADS[name], arguments.rounds, arguments.avx2)
        print(report.row(result), flush=True)
        if arguments.write:
            report.write(result, arguments.write)


if __name__ == "__main__":
    main()
