"""Telling classes apart: by a legend, or by names in place when they outnumber the colours."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit._estimators.targets import partial_labels
from nnkit.plot import _canvas as canvas

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from matplotlib.axes import Axes
    from numpy.typing import NDArray

    from nnkit._core.runtime.types import Doubles, Ids

# The largest groups, this many, are kept apart in colour. The others take theirs in turn.
_MOST_SEPARATED = 2000
# Up to the first number of groups, every name that fits is written. Of more, only so many are.
_MOST_ALL_WRITTEN, _MOST_WRITTEN, _MOST_TRIED = 60, 30, 200
# A name's size in points, and the room that a letter and a line of it take.
_FONT, _LETTER, _LINE = 8, 5, 13


class Groups(NamedTuple):
    """Sorted classes, and each row's number among them, or -1 if it has none."""

    names: Sequence[Any]
    codes: Ids

    @classmethod
    def of(cls, labels: NDArray[Any], blanks: tuple[Any, ...] = (-1, "-1")) -> Groups:
        """Group labels of any type. Missing values and `blanks` are in no group."""
        names, codes = partial_labels(labels, blanks)
        are_mixed = any(not isinstance(name, int | float) for name in names)
        order = sorted(range(len(names)), key=lambda j: str(names[j]) if are_mixed else names[j])
        return cls([names[j] for j in order], np.append(np.argsort(order), -1)[codes])

    @property
    def sizes(self) -> Ids:
        """The number of rows in each."""
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.names))

    def colours(self, ax: Axes, points: Doubles) -> Doubles:
        """Return each group's colour. Those that must share one are far apart on the page."""
        k, known = len(self.names), self.codes >= 0
        choices = np.arange(k)
        if k > len(canvas.PALETTE):
            places = ax.transLimits.transform(points[known]).clip(-1, 2)
            sums = [np.bincount(self.codes[known], column, k) for column in places.T]
            largest = np.argsort(-self.sizes, kind="stable")[:_MOST_SEPARATED]
            centres = ((sums[0] + 1j * sums[1]) / np.maximum(self.sizes, 1))[largest]
            clearances = np.full((len(canvas.PALETTE), len(largest)), np.inf)
            for j, group in enumerate(largest):
                choices[group] = colour = np.argmax(clearances[:, j])
                clearances[colour] = np.minimum(clearances[colour], np.abs(centres - centres[j]))
        return canvas.colours(choices)

    def draw(
        self,
        ax: Axes,
        points: Doubles,
        area: float,
        plural: str,
        colours: Doubles | None = None,
        aside: bool = False,
    ) -> None:
        """Draw points in their groups' colours, over those in none, and name the groups."""
        colours = self.colours(ax, points) if colours is None else colours
        known = self.codes >= 0
        canvas.dots(ax, points[~known], area, color=canvas.FAINT)
        canvas.dots(ax, points[known], area, c=colours[self.codes[known]])
        sizes = self.sizes
        largest = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_TRIED)]
        hearts = ((group, _heart(ax, points[self.codes == group])) for group in largest)
        name_groups(ax, self.names, colours, hearts, plural, aside)


def _heart(ax: Axes, points: Doubles) -> Doubles:
    """Return a point in the thick of a group, even one that is a ring or is in two parts."""
    while len(points) > 1:
        places = ax.transLimits.transform(points)
        lengths = np.hypot(*(places - np.median(places, axis=0)).T)
        points = points[np.argsort(lengths, kind="stable")[: len(points) // 2]]
    return np.asarray(points[0])


def name_groups(
    ax: Axes,
    names: Sequence[Any],
    colours: Doubles,
    places: Iterable[tuple[int, Any]],
    plural: str,
    aside: bool = False,
) -> None:
    """List the groups in the legend, or write as many names as fit at or beside their `places`.

    Those are pairs of a group and a point, most wanted first. Names that stand `aside` leave the
    places clear for a mark. The axes' limits must be final.
    """
    if len(names) <= len(canvas.PALETTE):
        for name, colour in zip(names, colours, strict=True):
            canvas.key(ax, colour, str(name))
        return
    ax.apply_aspect()
    taken: list[tuple[float, float, float]] = []
    for group, place in places:
        text, pixel = str(names[group]), ax.transData.transform(place)
        (x, y), half = pixel * 72 / ax.figure.dpi, _LETTER * (len(text) + 1.5) / 2
        free = [
            shift
            for shift in (0, _LINE, -_LINE)[aside:]
            if all(abs(x - a) >= half + c or abs(y + shift - b) >= _LINE for a, b, c in taken)
        ]
        if free and ax.bbox.contains(*pixel):
            taken.append((x, y + free[0], half))
            _write(ax, text, place, free[0], colours[group], is_tied=free[0] != 0 and not aside)
        if len(names) > _MOST_ALL_WRITTEN and len(taken) == _MOST_WRITTEN:
            break
    named = f",\n{len(taken)} named" if len(taken) < len(names) else ""
    canvas.note(ax, f"{len(names):,} {plural}{named}")


def legend_title(title: str, n_groups: int) -> str | None:
    """Return the title if `name_groups` lists this many groups in the legend."""
    return title if n_groups <= len(canvas.PALETTE) else None


def _write(ax: Axes, text: str, place: Any, shift: float, colour: Doubles, is_tied: bool) -> None:
    """Write a name in a frame of its colour, `shift` points above a place."""
    ax.annotate(
        text,
        place,
        (0, shift),
        textcoords="offset points",
        arrowprops={"arrowstyle": "-", "lw": 0.7, "shrinkA": 0, "shrinkB": 0} if is_tied else None,
        bbox={"boxstyle": "round,pad=0.15", "fc": (1, 1, 1, 0.8), "ec": colour},
        fontsize=_FONT,
        ha="center",
        va="center",
        in_layout=False,
        zorder=4,
        **canvas.AS_WRITTEN,
    )
