"""The sweep's results, and its table."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.pages import replace_section

# nnkit's answer is the poorer if its loss is over this many times the peer's.
LOSS_ALLOWED = 1.02


class Timing(NamedTuple):
    """One side's best time for a call, and the loss of its answer."""

    seconds: float
    loss: float


@dataclass
class Result:
    """How both sides did at one call."""

    family: str
    name: str
    ours: Timing
    theirs: Timing

    @property
    def lead(self) -> float:
        """How many times faster nnkit was."""
        return self.theirs.seconds / self.ours.seconds

    @property
    def is_poorer(self) -> bool:
        """Whether nnkit's answer was worse, which makes the call lost at any speed."""
        return bool(self.ours.loss > LOSS_ALLOWED * self.theirs.loss)

    def __str__(self) -> str:
        losses = f" (loss {self.ours.loss:.4g} against {self.theirs.loss:.4g})"
        line = f"{self.lead:7.2f}x {1000 * self.ours.seconds:9.3f} ms  {self.name}"
        return line + losses * self.is_poorer


def _row(title: str, results: list[Result]) -> str:
    leads = [result.lead for result in results]
    sound = [result.lead for result in results if not result.is_poorer]
    counts = [len(leads), sum(lead >= 2 for lead in sound), len(leads) - sum(x >= 1 for x in sound)]
    return (
        f"| {' | '.join([title, *map(str, counts)])} | {min(leads):.1f}x | {median(leads):.1f}x |"
    )


def table(results: list[Result]) -> list[str]:
    """Return the lines of a Markdown table, with a row for each family."""
    families = dict.fromkeys(result.family for result in results)
    return [
        "| Family | Calls | Lead by 2x or more | Lose | Least lead | Median lead |",
        "|---|--:|--:|--:|--:|--:|",
        *(_row(name, [r for r in results if r.family == name]) for name in families),
        _row("**All**", results),
    ]


def write(results: list[Result], page: Path) -> None:
    """Put the table in its marked section of a page."""
    replace_section(page, "sweep", table(results))
