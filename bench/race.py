"""Race nnkit against its peers: ``python -m bench.race`` (see CONTRIBUTING.md).

Each contender lives in its own process, and so does the judge. They take turns, so that a noisy
machine slows them alike, and each one's best time counts.
"""

import argparse
import pickle
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

from bench import report
from bench.cores import Timeline, timeline
from bench.processes import PAUSE_SECONDS, add_levels, worker
from bench.workload import Run, Workload
from bench.workloads import WORKLOADS

# A peer this many times slower than the fastest right one is not run again.
OUT_OF_THE_RACE = 3


@cache
def _inputs(name: str) -> tuple:
    return WORKLOADS[name].load()


@cache
def _settings(name: str, library: str) -> list[Run]:
    return list(WORKLOADS[name].contenders[library](*_inputs(name)))


def _count_settings(name: str, library: str) -> int:
    return len(_settings(name, library))


def _answer(name: str, library: str, setting: int) -> bytes:
    """Warm a setting up, and return its answer in a form that only the judge will open."""
    return pickle.dumps(WORKLOADS[name].answer(_settings(name, library)[setting](), *_inputs(name)))


def _time(name: str, library: str, setting: int) -> Timeline:
    run = _settings(name, library)[setting]
    time.sleep(PAUSE_SECONDS)
    if library == "nnkit":
        return timeline(run)
    start, _, end = time.perf_counter_ns(), run(), time.perf_counter_ns()
    return Timeline(start, end, [])


@cache
def _judge(name: str) -> Callable:
    return WORKLOADS[name].judge(*_inputs(name))


def _score(name: str, answer: bytes) -> float:
    return _judge(name)(pickle.loads(answer))


class Contender:
    """A library in its process, at the fastest of its settings that is good enough."""

    def __init__(
        self,
        workload: Workload,
        library: str,
        process: ProcessPoolExecutor,
        judge: ProcessPoolExecutor,
    ) -> None:
        self._ask = lambda job, *args: process.submit(job, workload.name, library, *args).result()
        trials = []
        for setting in range(self._ask(_count_settings)):
            score = judge.submit(_score, workload.name, self._ask(_answer, setting)).result()
            trials.append((score, self._ask(_time, setting), setting))
        self.score, self.best, self._setting = min(
            trials, key=lambda trial: (-min(trial[0], workload.least_score), trial[1].seconds)
        )

    def run_again(self) -> None:
        self.best = min(self.best, self._ask(_time, self._setting), key=lambda run: run.seconds)


def race(workload: Workload, n_rounds: int, level: str | None) -> report.Result:
    """Time every contender on one workload."""
    with ExitStack() as stack:
        judge = stack.enter_context(worker("the judge"))
        field = {
            name: Contender(workload, name, stack.enter_context(worker(name, level)), judge)
            for name in workload.contenders
        }
        ours, least = field["nnkit"], workload.least_score
        if ours.score < least:
            raise SystemExit(f"nnkit scored only {ours.score} on {workload.name}.")
        right_peers = [peer for peer in field.values() if peer is not ours and peer.score >= least]
        for _ in range(n_rounds - 1):
            to_beat = min((peer.best.seconds for peer in right_peers), default=np.inf)
            for contender in field.values():
                if contender is ours or contender.best.seconds <= OUT_OF_THE_RACE * to_beat:
                    contender.run_again()
    return report.Result(
        workload,
        {name: contender.best.seconds for name, contender in field.items()},
        {name: contender.score for name, contender in field.items()},
        ours.best.serial_share,
    )


def main() -> None:
    """Run the workloads named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description="Race nnkit against its peers.")
    parser.add_argument("names", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each contender")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the results in this page")
    add_levels(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    for name in arguments.names or WORKLOADS:
        result = race(WORKLOADS[name], arguments.rounds, arguments.level)
        print(result, flush=True)
        if arguments.write:
            report.write(result, arguments.write)


if __name__ == "__main__":
    main()
