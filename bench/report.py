"""The race's table and chart."""

import platform
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bench.processes import cpu_info
from bench.workload import CORES, Workload
from bench.workloads import WORKLOADS

PACKAGES = ("nnkit", "numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "faiss-cpu")
PACKAGES += ("numkong", "napf", "pykdtree", "pynndescent", "coniferest", "dbscan", "fast-hdbscan")
PACKAGES += (
    "quitefastmst",
    "fastcluster",
    "openTSNE",
    "umap-learn",
    "rabitqlib",
    "lorann",
    "hnswlib",
    "hdbscan",
)
START, END = "<!-- race: start -->", "<!-- race: end -->"


@dataclass
class Result:
    """Each library's best time on a workload, and the score of its answer."""

    workload: Workload
    seconds: dict[str, float]
    scores: dict[str, float]

    @property
    def peers(self) -> list[str]:
        """The peers: those that were good enough first, and then the fastest first."""
        names = [name for name in self.seconds if name != "nnkit"]
        least = self.workload.least_score
        return sorted(names, key=lambda name: (self.scores[name] < least, self.seconds[name]))

    @property
    def rival(self) -> str:
        """The peer to beat."""
        return self.peers[0]

    @property
    def lead(self) -> float:
        """How many times faster nnkit was than its rival."""
        return self.seconds[self.rival] / self.seconds["nnkit"]

    def describe(self, name: str) -> str:
        score = "" if self.scores[name] == 1 else f" (score {self.scores[name]:.4g})"
        return f"{self.seconds[name]:.3g}{score}"


def row(result: Result) -> str:
    """Return a result as a line of the Markdown table."""
    workload = result.workload
    others = [f"{name} {result.describe(name)}" for name in result.peers[1:]]
    cells = [
        f"`{workload.name}`",
        workload.summary,
        result.describe("nnkit"),
        f"{result.rival} {result.describe(result.rival)}",
        f"**{result.lead:.1f}x**",
        f"{workload.target}x" + ("" if result.lead >= workload.target else ", missed"),
        ", ".join(others),
    ]
    return f"| {' | '.join(cells)} |"


def write(result: Result, page: Path) -> None:
    """Put a result in the marked table of a page, and draw the table's chart beside the page."""
    from nnkit._core.runtime.team import SIMD_LEVEL

    before, _, rest = page.read_text().partition(START)
    table, _, after = rest.partition(END)
    known = {match[1]: match[0] for match in re.finditer(r"^\| `(\w+)`.*", table, re.MULTILINE)}
    known[result.workload.name] = row(result)
    rows = {name: known[name] for name in WORKLOADS if name in known}
    model = re.search(r"model name\s*: (.*)", cpu_info())
    lines = [
        START,
        "![nnkit's lead over the fastest peer on each workload](performance.svg)",
        "",
        "| Workload | Job | nnkit, s | Fastest right peer, s | Lead | Target | Other peers, s |",
        "|---|---|--:|---|--:|---|---|",
        *rows.values(),
        "",
        f"Measured on {CORES} cores of {model[1] if model else platform.machine()} "
        f"({SIMD_LEVEL}), with Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in PACKAGES)}.",
        END,
    ]
    page.write_text(before + "\n".join(lines) + after)
    _chart(rows, page.with_name("performance.svg"))


def _chart(rows: dict[str, str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1.2 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    cells = {name: line.split(" | ") for name, line in rows.items()}
    names = [f"{name} (vs {cell[3].split()[0]})" for name, cell in cells.items()]
    leads = [float(cell[4].strip("*x")) for cell in cells.values()]
    targets = [WORKLOADS[name].target for name in rows]
    axes.barh(names, [lead - 1 for lead in leads], left=1, color="#56B4E9", label="measured")
    axes.scatter(targets, names, marker="|", s=160, color="black", label="target", zorder=3)
    for name, lead, target in zip(names, leads, targets, strict=True):
        axes.text(1.05 * max(lead, target), name, f"{lead:.1f}x", va="center")
    axes.set(xscale="log", xlim=(0.8, 1.6 * max(leads)), xlabel="Times as fast as the fastest peer")
    axes.set_ylim(len(rows) - 0.3, -0.7)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(loc="upper right", frameon=False)
    save_chart(figure, path)


def save_chart(figure: Any, path: Path) -> None:
    """Write an SVG file that changes only if the chart does."""
    import matplotlib as mpl

    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nnkit"}):
        figure.savefig(path, metadata={"Date": None})
