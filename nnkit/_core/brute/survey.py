"""Finding the leading principal axes from a sample, and how much their bound would rule out.

The axes decide only how fast a search is, so their bits need not repeat. Nothing here calls BLAS,
whose threads would spin on into the search.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.brute.axes import MOST_WIDTH, WIDTH_STEP, WORD_LENGTH, Axes, gram_schmidt
from nnkit._core.linalg.products import padded, product
from nnkit._core.runtime.copies import first_copies

if TYPE_CHECKING:
    from nnkit._core.brute.places import Decoded
    from nnkit._core.metric.stored import StoredPoints
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats

    Rows = Floats | StoredPoints | Decoded

# Rows are shortened if they have more columns than the least. Beyond the most, chunks of them
# outgrow the cache.
LEAST_COLUMNS, MOST_COLUMNS = 4 * WIDTH_STEP, 8192
TRIAL_QUERIES, TRIAL_POINTS = 48, 512
# Rows that the axes are fitted to. Twice as many would rule out about 6% more of what is left.
_FITTED_ROWS = 1024
# Rows that show whether a few axes hold much of the variance, before any is sought.
_GLANCED_ROWS = 64
# A row this many times the median length would take an axis for itself, and is left out.
_FAR_LENGTHS = 8
# Axes that are further from orthonormal could overflow, and would be of no use.
_MOST_SKEW = 0.01
# About the share of two rows' lengths that their codes' errors take off the bound.
_CODING_SLACK = 0.015


def scattered(values: Rows, size: int, offset: float) -> Floats:
    """Return rows spread by the golden ratio, which no period in the data can match."""
    places = (np.arange(size) * 0.6180339887498949 + offset) % 1
    rows: Floats = values[(places * len(values)).astype(np.intp)]
    return rows


def trial_rows(queries: Rows, points: Rows) -> tuple[Floats, Floats]:
    """Return the queries and the points on whose pairs a search tries a bound."""
    return scattered(queries, TRIAL_QUERIES, 0.31), scattered(points, TRIAL_POINTS, 0.77)


class Survey:
    """The leading axes of (n, d) points, in a frame from `choose_frame`.

    `widths` lists those of the short rows that it can give. It is empty if none is worth a trial.
    Given a `width`, it seeks one axis fewer than that, and keeps each on a coordinate of its own.
    """

    def __init__(
        self, points: Rows, centre: Doubles, unit: float, team: Team, width: int | None = None
    ) -> None:
        self._centre, self._unit, self._team, self._mixes = centre, unit, team, width is None
        self.widths: list[int] = []
        most = WIDTH_STEP if width else min(len(centre) // LEAST_COLUMNS * WIDTH_STEP, MOST_WIDTH)
        if most == 0 or not self._is_concentrated(self._sample(points, _GLANCED_ROWS), most):
            return
        self._rows = rows = self._sample(points, _FITTED_ROWS)
        # One step of subspace iteration, from some of the rows. It leaves the axes nearly in order.
        start = self._orthonormal(rows[: (width or most) - 1].T)
        self._axes = self._orthonormal(self._product(rows.T, self._product(rows, start)))
        n_axes = self._axes.shape[1]
        self.widths = list(range(WIDTH_STEP, n_axes + WIDTH_STEP + 1, WIDTH_STEP)) if n_axes else []

    def limits(self, queries: Floats, points: Floats, rank: int) -> Any:
        """Return each query's distance in the frame to its `rank`-th point, other than itself."""
        q, x = self._framed(queries), self._framed(points)
        with np.errstate(all="ignore"):
            return self._limits(q, x, _squares(q)[:, None] + _squares(x), rank)

    def shares(self, queries: Floats, points: Floats, rank: int) -> Doubles:
        """Return, for each of `widths`, the share of these pairs that `limits` would leave."""
        q, x = self._framed(queries), self._framed(points)
        with np.errstate(all="ignore"):  # a wild row's pairs come out NaN, and count as left
            q_squares, x_squares = _squares(q)[:, None], _squares(x)
            sums = q_squares + x_squares
            limits = self._limits(q, x, sums, rank)[:, None]
            limits = np.square(limits + _CODING_SLACK * (np.sqrt(q_squares) + np.sqrt(x_squares)))
            q, x, shares = self._product(q, self._axes), self._product(x, self._axes), []
            for width in self.widths:
                columns = slice(max(width - WIDTH_STEP - 1, 0), width - 1)
                sums -= 2 * self._product(q[:, columns], x[:, columns].T)
                q_squares = np.maximum(q_squares - _squares(q[:, columns])[:, None], 0)
                x_squares = np.maximum(x_squares - _squares(x[:, columns]), 0)
                shares.append(1 - np.mean(sums - 2 * np.sqrt(q_squares * x_squares) > limits))
        return np.array(shares)

    def axes(self, width: int) -> Axes:
        """Return the axes of short rows of one of the `widths`."""
        leading = self._axes[:, : width - 1]
        rows = self._rows[:_GLANCED_ROWS]
        tail = np.sqrt(max(np.median(_squares(rows) - _squares(self._product(rows, leading))), 0))
        m = leading.shape[1]
        whole = np.rint(
            self._product(leading, WORD_LENGTH * (_hartley(m) if self._mixes else np.eye(m)))
        )
        # These products of integers are exact. The fourth powers of a symmetric matrix's
        # eigenvalues sum to the squares of its square, so that bounds its norm.
        excess = self._product(whole.T, whole) - WORD_LENGTH**2 * np.eye(m)
        skew = 1.01 * np.square(self._product(excess, excess)).sum() ** 0.25 / WORD_LENGTH**2
        words = np.zeros((width, len(whole)), np.int16)
        if skew < _MOST_SKEW:
            words[:m] = whole.T
        else:  # the bound holds with no axes at all
            skew = 0
        return Axes(self._centre, self._unit, words, skew + 1e-9, tail)

    def _limits(self, q: Floats, x: Floats, sums: Floats, rank: int) -> Any:
        gaps = sums - 2 * self._product(x, q.T).T
        gaps[~(gaps > 1e-5 * sums)] = np.inf
        rank = min(rank, len(x)) - 1
        return np.sqrt(np.partition(gaps, rank, axis=1)[:, rank])

    def _product(self, a: Any, b: Any) -> Any:
        return product(a, padded(b, a.dtype), self._team)

    def _orthonormal(self, columns: Floats) -> Any:
        wide = padded(columns, np.float64)
        return self._product(wide, gram_schmidt(self._product(wide.T, wide)).T)

    def _framed(self, points: Floats) -> Any:
        with np.errstate(all="ignore"):
            rows = points - self._centre.astype(points.dtype)
            rows *= points.dtype.type(self._unit)
            return rows.astype(np.float32, copy=False)

    def _sample(self, points: Rows, size: int) -> Any:
        """Return distinct rows in the frame, without those that are far off."""
        rows = self._framed(scattered(points, min(size, len(points)), 0))
        with np.errstate(all="ignore"):
            squares = _squares(rows)
            kept = (first_copies(rows, self._team) == np.arange(len(rows))) & (squares < 1e12)
        if kept.any():
            kept &= squares <= _FAR_LENGTHS**2 * np.median(squares[kept])
        return rows if kept.all() else rows[kept]

    def _is_concentrated(self, rows: Floats, most: int) -> bool:
        """Say whether the variance is spread over no more than about `most` directions."""
        gram = self._product(rows, rows.T).astype(np.float64)
        # Rows that are spread evenly over m directions have cosines whose mean square is 1 / m.
        squares = gram.diagonal()
        own = np.square(squares).sum()
        return bool(most * (np.square(gram).sum() - own) > squares.sum() ** 2 - own > 0)


def _hartley(m: int) -> Any:
    """Return a rotation that shares each axis among all m coordinates, which suits their codes."""
    angles = np.arange(m) * (2 * np.pi / m)
    return (np.cos(angles) + np.sin(angles))[np.outer(np.arange(m), np.arange(m)) % m] / np.sqrt(m)


def _squares(rows: Floats) -> Any:
    return np.einsum("ij,ij->i", rows, rows)
