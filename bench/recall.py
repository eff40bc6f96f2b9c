"""Chart `LSHIndex`'s speed against its recall: ``python -m bench.recall docs/recall.svg``."""

import sys
import timeit
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

import nnkit
from bench import datasets, judges
from bench.report import save_chart

TARGETS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)


def main(path: Path) -> None:
    """Search Fashion-MNIST at each target, and exactly."""
    X, Q = datasets.fashion_train(), datasets.fashion_test()
    judge = judges.recall(X, Q, 10)

    def measure(index: nnkit.Index) -> tuple[float, float]:
        seconds = min(timeit.repeat(partial(index.query, Q, 10), number=1, repeat=3))
        return judge(index.query(Q, 10).indices), len(Q) / seconds

    curve = [measure(nnkit.LSHIndex(X, target_recall=t, random_state=0)) for t in TARGETS]
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*curve, strict=True), "o-", color="#0072B2", label="LSHIndex (target_recall)")
    axes.plot(*measure(nnkit.BruteForce(X)), "s", color="#D55E00", label="BruteForce")
    for target, point in zip(TARGETS, curve, strict=True):
        axes.annotate(f"{target}", point, xytext=(4, 5), textcoords="offset points", size=8)
    axes.set(xlabel="Recall of the 10 nearest", ylabel="Queries per second", ylim=(0, None))
    axes.set_title("Fashion-MNIST: 10,000 queries among 60,000 images", size=10)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False, loc="lower left")
    save_chart(figure, path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
