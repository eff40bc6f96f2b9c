"""The race's table and chart."""

import platform
import re
from dataclasses import dataclass
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

from bench.pages import read_section, replace_section
from bench.processes import cpu_info
from bench.workload import CORES, Workload
from bench.workloads import WORKLOADS

# The target for the share of a workload that is outside parallel regions. The median's is 0.08.
MOST_SERIAL_SHARE = 0.15
# The peers that are not named as their modules are.
_MODULES = {"scikit-learn": "sklearn", "umap-learn": "umap", "SciPy": "scipy"}
_MODULES |= {"SymphonyQG": "rabitqlib", "RaBitQ": "rabitqlib", "LoRANN": "lorann"}
_MODULES |= {"SuperKMeans": "superkmeans"}


@dataclass
class Result:
    """Each library's best time on a workload and its answer's score, and nnkit's serial share."""

    workload: Workload
    seconds: dict[str, float]
    scores: dict[str, float]
    serial_share: float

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

    def __str__(self) -> str:
        target, share = self.workload.target, self.serial_share
        return (
            f"{self.workload.name}: {self.lead:.2f}x of {target}x{' MISSED' * (self.lead < target)}"
            f"; {share:.0%} serial{' OVER' * (share > MOST_SERIAL_SHARE)}; "
            + ", ".join(f"{name} {self.describe(name)}" for name in ["nnkit", *self.peers])
        )

    def row(self) -> str:
        """Return a line of the manual's table."""
        cells = [
            f"`{self.workload.name}`",
            self.workload.summary,
            self.describe("nnkit"),
            f"{self.rival} {self.describe(self.rival)}",
            f"**{self.lead:.1f}x**",
            f"{self.serial_share:.0%}",
        ]
        return f"| {' | '.join(cells)} |"


def _versions() -> str:
    """List the libraries that are raced, and those under them."""
    peers = {name for workload in WORKLOADS.values() for name in workload.contenders}
    owners = packages_distributions()
    modules = (_MODULES.get(name, name.replace("-", "_")) for name in peers | {"numpy"})
    packages = {owner for module in modules for owner in owners.get(module, [])} - {"nnkit"}
    return ", ".join(f"{name} {version(name)}" for name in sorted(packages, key=str.lower))


def write(result: Result, page: Path) -> None:
    """Put a result in the marked table of a page, and draw the table's chart beside the page."""
    from nnkit._core.runtime.team import SIMD_LEVEL

    matches = re.finditer(r"^\| `(\w+)`.*", read_section(page, "race"), re.MULTILINE)
    known = {match[1]: match[0] for match in matches} | {result.workload.name: result.row()}
    rows = {name: known[name] for name in WORKLOADS if name in known}
    model = re.search(r"model name\s*: (.*)", cpu_info())
    lines = [
        "![nnkit's lead over the fastest peer on each workload](performance.svg)",
        "",
        "| Workload | Job | nnkit, s | Fastest right peer, s | Lead | Serial |",
        "|---|---|--:|---|--:|--:|",
        *rows.values(),
        "",
        f"Measured on {CORES} cores of {model[1] if model else platform.machine()} "
        f"({SIMD_LEVEL}), with Python {platform.python_version()}, {_versions()}.",
    ]
    replace_section(page, "race", lines)
    _chart(rows, page.with_name("performance.svg"))


def _chart(rows: dict[str, str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1.2 + 0.18 * len(rows)), layout="constrained")
    axes = figure.subplots()
    cells = {name: line.split(" | ") for name, line in rows.items()}
    names = [f"{name} (vs {cell[3].split()[0]})" for name, cell in cells.items()]
    leads = [float(cell[4].strip("*x")) for cell in cells.values()]
    axes.barh(names, [lead - 1 for lead in leads], left=1, color="#56B4E9")
    for name, lead in zip(names, leads, strict=True):
        axes.text(1.05 * max(lead, 1), name, f"{lead:.1f}x", va="center", size="small")
    axes.set(xscale="log", xlim=(0.7, 1.6 * max(leads)), xlabel="Times as fast as the fastest peer")
    axes.set_ylim(len(rows) - 0.3, -0.7)
    axes.tick_params("y", labelsize="small")
    axes.xaxis.set_major_formatter("{x:g}")
    save_chart(figure, path)


def save_chart(figure: Any, path: Path) -> None:
    """Write an SVG file that changes only if the chart does."""
    import matplotlib as mpl

    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nnkit"}):
        figure.savefig(path, metadata={"Date": None})
