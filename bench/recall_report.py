"""The table and chart of speed against recall."""

from pathlib import Path

import numpy as np

from bench import vectors
from bench.entrants import MAIN_TARGET, TARGETS, Figures
from bench.peers import PEERS
from bench.report import save_chart

# Okabe and Ito's colours, and a marker each so that none is told by colour alone.
STYLES = {
    "IVFIndex": ("#0072B2", "o-"),
    "LSHIndex": ("#56B4E9", "s-"),
    "BruteForce": ("#000000", "*"),
    "SymphonyQG": ("#D55E00", "^--"),
    "LoRANN": ("#009E73", "v--"),
    "faiss": ("#E69F00", "D--"),
    "hnswlib": ("#CC79A7", "X--"),
}


def _cells(figures: Figures) -> list[str]:
    points = zip(figures.queries_per_second, figures.recalls, TARGETS, strict=True)
    return [
        *(
            f"{speed:,.0f}" + (f" (recall {recall:.4f})" if recall < target else "")
            for speed, recall, target in points
        ),
        f"{figures.microseconds_alone:,.0f}",
        f"{figures.build.cpu_seconds:.1f}",
        f"{figures.size_over_data:.2f}",
    ]


def _leads(ours: Figures, peers: list[Figures]) -> list[str]:
    leads = [
        *ours.speeds / np.max([peer.speeds for peer in peers], axis=0),
        min(peer.build.cpu_seconds for peer in peers) / ours.build.cpu_seconds,
        min(peer.size_over_data for peer in peers) / ours.size_over_data,
    ]
    return [f"**{lead:.2f}x**" for lead in leads]


def table(name: str, results: dict[str, Figures]) -> str:
    """Return a set's results in Markdown, with `IVFIndex`'s lead over each column's best peer."""
    speeds = [f"Queries/s at {target}" for target in TARGETS]
    header = [name, *speeds, f"One query at {MAIN_TARGET}, µs", "Build, CPU s", "File / data"]
    rows = [header, ["---", *["--:"] * (len(header) - 1)]]
    rows += [[library, *_cells(figures)] for library, figures in results.items()]
    peers = [figures for library, figures in results.items() if library in PEERS]
    if peers and "IVFIndex" in results:
        rows.append(["**Lead over the best peer**", *_leads(results["IVFIndex"], peers)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def chart(results: dict[str, dict[str, Figures]], path: Path) -> None:
    """Draw a panel for each set."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure = Figure(figsize=(0.4 + 3.3 * len(results), 5.2), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (name, libraries) in zip(panels, results.items(), strict=True):
        for library, figures in libraries.items():
            colour, line = STYLES[library]
            label = f"{library}, {figures.build.cpu_seconds:.1f}"
            style = {"color": colour, "linewidth": 2.5 if library == "IVFIndex" else 1.2}
            axes.plot(figures.recalls, figures.queries_per_second, line, label=label, **style)
        axes.set_title(f"{name}\n{vectors.SETS[name]}", size=10)
        axes.set(yscale="log", xlabel=f"Recall of the {vectors.K} nearest", xticks=TARGETS)
        axes.yaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.grid(color="0.92")
        axes.legend(
            title="CPU seconds to build",
            loc="upper center",
            bbox_to_anchor=(0.5, -0.16),
            ncols=2,
            columnspacing=1,
            fontsize=8,
            title_fontsize=8,
            frameon=False,
        )
    panels[0].set_ylabel(f"Queries per second, in a batch of {vectors.N_QUERIES:,}")
    save_chart(figure, path)
