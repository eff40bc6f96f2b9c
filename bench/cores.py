"""How much of each workload is outside parallel regions: ``python -m bench.cores [workload ...]``.

Only nnkit's own regions count as parallel, and so time in a threaded BLAS counts as serial.
"""

import argparse
import time
from collections import Counter
from dataclasses import dataclass

from bench.workload import Run
from bench.workloads import WORKLOADS

# A region with fewer tasks than this leaves the threads of a large machine idle.
MANY_TASKS = 64
LEAST_SHARE_SHOWN = 0.01


@dataclass
class Timeline:
    """When a call began and ended, and its parallel regions as (job, tasks, start, end)."""

    start: int
    end: int
    regions: list[tuple[str, int, int, int]]

    @property
    def seconds(self) -> float:
        """The length of the call."""
        return (self.end - self.start) / 1e9

    @property
    def serial_share(self) -> float:
        """The share of the call that was outside every region."""
        return 1 - sum(end - start for *_, start, end in self.regions) / (self.end - self.start)

    def shares(self) -> Counter[str]:
        """Return the share of each job, and of each serial gap between two."""
        shares, length = Counter(), self.end - self.start
        last_job, last_end = "the start", self.start
        for job, n_tasks, start, end in self.regions:
            shares[f"serial, from {last_job} to {job}"] += (start - last_end) / length
            few = f", in under {MANY_TASKS} tasks" if n_tasks < MANY_TASKS else ""
            shares[job + few] += (end - start) / length
            last_job, last_end = job, end
        shares[f"serial, from {last_job} to the end"] += (self.end - last_end) / length
        return shares


def timeline(run: Run) -> Timeline:
    """Make a call to nnkit, and record its parallel regions."""
    from nnkit._core.runtime.team import record_regions

    record_regions(regions := [])
    try:
        start, _, end = time.perf_counter_ns(), run(), time.perf_counter_ns()
    finally:
        record_regions(None)
    return Timeline(start, end, regions)


def explain(name: str, run: Run, n_rounds: int = 3) -> None:
    """Print the time of the fastest of some calls, its serial share, and where the time went."""
    best = min((timeline(run) for _ in range(n_rounds)), key=lambda line: line.seconds)
    print(f"{name}: {best.seconds:.3g} s, {best.serial_share:.0%} serial")
    for part, share in best.shares().most_common():
        if share >= LEAST_SHARE_SHOWN:
            print(f"{share:8.0%}  {part}")


def main() -> None:
    """Explain the workloads named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description="Find what runs on one thread.")
    parser.add_argument("names", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="timed runs")
    arguments = parser.parse_args()
    for name in arguments.names or WORKLOADS:
        workload = WORKLOADS[name]
        *_, run = workload.contenders["nnkit"](*workload.load())
        explain(name, run, arguments.rounds)


if __name__ == "__main__":
    main()
