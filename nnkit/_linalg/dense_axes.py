"""Singular vectors of dense rows: by iteration, or from the products of columns or of rows."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import linalg

from nnkit._core.linalg.moments import gram, scatter, sums_and_squares
from nnkit._core.linalg.products import padded, product
from nnkit._core.linalg.projection import project
from nnkit._core.system.limits import require_memory
from nnkit._linalg.hidden_axes import resolved, separate
from nnkit._linalg.lanczos import CLEAR_SHARE, Eigensolver, TooSlowError
from nnkit._linalg.orthogonal import straightened, without
from nnkit._linalg.serial import serial_blas
from nnkit._linalg.symmetric import eigenpairs
from nnkit._streaming import ArrayBlocks, Block, Blocks
from nnkit._validation import as_floats

if TYPE_CHECKING:
    from collections.abc import Iterator

    from nnkit._core.runtime.types import Floats

_PIECE_VALUES = 1 << 21
# From float32 products, an eigenvalue is good to about 1e-5 if it has this share of the squares of
# the columns that it combines, and the second share over the root of the number of rows.
_CLEAR_IN_FLOAT32, _CLEAR_IN_ONE_ROW = 3e-3, 0.4
# The products of fewer columns than this take no longer in float64. For most of the components,
# float32 is worth its risk of a second try only with this many columns, and rows for each.
_FEW_COLUMNS, _MANY_COLUMNS, _ROWS_PER_COLUMN = 16, 128, 4
# Hidden axes get passes of their own if they are at most one in this many.
_FEW_HIDDEN = 4
# The vectors in a block, where a further pass over the rows costs only its products.
_WIDTH = 8
# A table that is read in blocks is read again and again only if both its sides are this long.
_LONG_SIDE = 1500
# Each further digit of a vector takes more passes over dense rows.
_RESIDUAL = 1e-7
# The rows whose median is a first guess at the mean, at least and at most, and their values.
_LEAST_SAMPLE, _MOST_SAMPLE, _SAMPLE_VALUES = 15, 127, 1 << 15
_ADVICE = "Ask for fewer components."


def count_axes(wanted: float, squares: Floats, total: float, most: int) -> int:
    """Return how many axes are wanted, which is one more than there are if they fall short."""
    if isinstance(wanted, int):
        return wanted
    enough = np.searchsorted(np.cumsum(squares), wanted * total, side="right")
    return min(int(enough) + 1, most) if total else 1


class _Frame(NamedTuple):
    """The centred data is `(values - shift) * unit - rest`. Methods may run in other processes."""

    shift: Floats
    unit: float
    rest: Floats

    def sums(self, block: Block) -> Floats:
        return sums_and_squares(block.values, self.shift, self.unit, block.team)

    def scatter(self, precise: bool, block: Block) -> Floats:
        return scatter(block.values, self.shift, self.unit, block.team, precise)

    def _coordinates(self, axes: Floats, values: Floats, block: Block) -> Floats:
        out, offset = np.empty((len(values), len(axes))), np.einsum("ij,j->i", axes, self.rest)
        project(values, self.shift, (axes * self.unit).T, out, block.team, offset)
        return out

    def image(self, vectors: Floats, block: Block) -> Any:
        along = self._coordinates(vectors, block.values, block)
        sums = product(along.T, block.values, block.team, centre=self.shift)
        return sums * self.unit - np.einsum("ij->j", along)[:, None] * self.rest

    def turned_products(self, turn: Floats, block: Block) -> Any:
        size, origin = max(_PIECE_VALUES // len(turn), len(turn)), np.zeros(len(turn))
        pieces = (block.values[i : i + size] for i in range(0, len(block.values), size))
        turned = (self._coordinates(turn, x, block) for x in pieces)
        return sum(scatter(x, origin, 1, block.team) for x in turned)


class DenseProblem:
    """Each route returns lengths in units of the frame, and axes as rows.

    `total` is the centred data's sum of squares.
    """

    total: float

    def __init__(self, data: Blocks, wanted: float, centred: bool) -> None:
        self.data, self.wanted, self._about_mean, self._is_centred = data, wanted, centred, False
        self.shape = n, d = data.n_rows, data.columns.width
        n_sampled = min(max(_SAMPLE_VALUES // d, _LEAST_SAMPLE), _MOST_SAMPLE)
        sample = np.sort(data.take(np.arange(0, n, n // n_sampled + 1)), axis=0)
        unit = math.ldexp(1, -math.frexp(data.columns.magnitude)[1])
        self.frame = _Frame(sample[len(sample) // 2].astype(np.float64), unit, np.zeros(d))
        self._by_rows = n < d and isinstance(data, ArrayBlocks)
        self._in_memory = isinstance(data, ArrayBlocks) and data.size >= n
        is_large = self._in_memory and n >= _ROWS_PER_COLUMN * d and d >= _MANY_COLUMNS
        is_risky = n < d or (2 * wanted > d and not is_large)
        self._is_precise = sample.itemsize == 8 or d < _FEW_COLUMNS or is_risky

    def count(self, squares: Floats) -> int:
        """Return how many axes are wanted."""
        return count_axes(self.wanted, squares, self.total, min(self.shape))

    def solve(self) -> tuple[Floats, Floats]:
        """Take the route that should be quickest."""
        found = self.by_iteration(self.wanted) if isinstance(self.wanted, int) else None
        return found or (self.by_gram() if self._by_rows else self.by_covariance())

    def _lift(self) -> Floats:
        """Return the row that, with the centred ones, has the products of those to decompose."""
        shift, unit, rest = self.frame
        return (shift * unit + rest) * (0 if self._about_mean else math.sqrt(self.shape[0]))

    def _note_moments(self, sums: Floats, squares: float) -> None:
        rest = sums / self.shape[0]
        self.frame = self.frame._replace(rest=rest)
        self.total = max(float(squares - (sums * rest).sum()), 0)

    def _centre(self) -> None:
        if not self._is_centred:
            moments, self._is_centred = self.data.reduce(self.frame.sums, add), True
            self._note_moments(moments[:-1], moments[-1])

    def _add_products(self, matrix: Floats, left: list[Floats], right: list[Floats]) -> None:
        """Add the outer products of some pairs of vectors to a padded matrix."""
        product(np.array(left).T, padded(np.array(right)), self.data.team, out=matrix, add=True)

    def _greatest(self, matrix: Floats, most: int) -> tuple[Floats, Floats]:
        """Return the wanted eigenpairs. Iterate only until a direct solution would have won."""
        k = min(self.wanted, most) if isinstance(self.wanted, int) else most
        size, team = len(matrix), self.data.team
        if (most_products := size // 16) > 2 * _usual_products(k, _WIDTH):

            def apply(rows: Floats, out: Floats) -> None:
                product(rows, matrix.T, team, out=out)

            solver = Eigensolver(apply, size, _WIDTH, team, 1e-14, most_products)
            with suppress(TooSlowError):
                return solver.stage(k)[:2]
        return eigenpairs(matrix, k, team)

    def _covariance(self, precise: bool) -> tuple[Floats, Floats]:
        """Return the matrix to decompose, and each column's squares as they were summed."""
        (n, d), sums = self.shape, self.data.reduce(partial(self.frame.scatter, precise), add)
        if not self._is_centred:
            self._note_moments(sums[d, :d], np.trace(sums[:d, :d]))
        covariance, rest = padded(sums[:d, :d]), sums[d, :d] / n
        self._add_products(covariance, [rest], [-n * rest])
        if not self._about_mean:
            self._add_products(covariance, [self._lift()], [self._lift()])
        return covariance, sums.diagonal()[:d].copy()

    def _image(self, vectors: Floats) -> Floats:
        """Multiply rows by that matrix, in float64 and without forming it."""
        images: Floats = self.data.reduce(partial(self.frame.image, vectors), add)
        if self._about_mean:
            return images
        lift = self._lift()
        return np.asarray(images + np.einsum("ij,j->i", vectors, lift)[:, None] * lift)

    def by_covariance(self) -> tuple[Floats, Floats]:
        """Decompose the products of the columns."""
        (n, d), team = self.shape, self.data.team
        require_memory(40 * d * d, f"The covariance of {d:,} columns", _ADVICE)
        for precise in [True] if self._is_precise else [False, True]:
            covariance, sizes = self._covariance(precise)
            squares, axes = self._greatest(covariance, d)
            floors: Floats | float = 0
            if not precise:
                share = max(_CLEAR_IN_FLOAT32, _CLEAR_IN_ONE_ROW / math.sqrt(n))
                floors = share * np.einsum("ij,ij,j->i", axes, axes, sizes)
            n_clear, k = _count_clear(squares, floors), min(self.count(squares), len(squares))
            if n_clear >= k:
                return np.sqrt(squares[:k]), axes[:k]
            are_few = self._in_memory and _FEW_HIDDEN * (d - n_clear) <= d
            if len(axes) < d and (precise or are_few):
                axes = eigenpairs(covariance, d, team)[1]
            if are_few:
                return self._with_hidden(squares[:n_clear], padded(axes))
        return self._along(padded(axes))

    def _with_hidden(self, squares: Floats, axes: Floats) -> tuple[Floats, Floats]:
        """Return every length and axis, given rough axes and the first ones' clear eigenvalues."""
        self._centre()
        clear, hidden = axes[: len(squares)], axes[len(squares) :]
        lengths, hidden[:] = self._along(
            separate(clear, squares, hidden, self._image, self.data.team)
        )
        return np.minimum.accumulate(np.append(np.sqrt(squares), lengths)), axes

    def _along(self, turn: Floats) -> tuple[Floats, Floats]:
        """Return the lengths and axes within the span of some rough axes."""
        covariance = self.data.reduce(partial(self.frame.turned_products, turn), add)[:-1, :-1]
        lift = np.einsum("ij,j->i", turn, self._lift())
        return resolved(covariance + np.outer(lift, lift), turn, self.data.team)

    def by_gram(self) -> tuple[Floats, Floats]:
        """Decompose the products of the rows, and combine the rows as those vectors say."""
        (n, d), team = self.shape, self.data.team
        require_memory(40 * n * n, f"The products of {n:,} rows", _ADVICE)
        self._centre()
        shift, unit, rest = self.frame
        centre = shift + rest / unit if self._about_mean else np.zeros(d)
        products = padded(reduce(add, (gram(*x, unit, team) for x in self._strips(centre))))
        if self._about_mean:  # the centre is only the mean rounded
            means = products.mean(axis=1)
            means, ones = means.mean() / 2 - means, np.ones(n)
            self._add_products(products, [means, ones], [ones, means])
        squares, weights = self._greatest(products, max(n - self._about_mean, 1))
        if _count_clear(squares) < (k := min(self.count(squares), len(squares))):
            return self._by_svd()
        weights = weights[:k] * unit
        parts = [product(weights, x, team, centre=own) for x, own in self._strips(centre)]
        lengths, axes = straightened(
            parts[0] if self._in_memory else padded(np.hstack(parts)), team
        )
        lengths = np.minimum.accumulate(lengths)
        if self.count(squares) == k:
            return lengths, axes
        # Centred rows leave their last axis free.
        last = without(axes, np.eye(1, d, int(np.einsum("ij,ij->j", axes, axes).argmin())), team)
        return np.append(lengths, 0), np.vstack([axes, straightened(last, team)[1]])

    def _strips(self, centre: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield whole columns, as many at a time as are to be converted, with their centre."""
        n, d = self.shape
        size = d if self._in_memory else max(_PIECE_VALUES // n, 64)
        for first in range(0, d, size):
            columns = slice(first, first + size)
            yield as_floats(self.data.array[:, columns], "X")[0], centre[columns]

    @serial_blas()
    def _by_svd(self) -> tuple[Floats, Floats]:
        require_memory(32 * math.prod(self.shape), "The SVD of the data", _ADVICE)
        shift, unit, rest = self.frame if self._about_mean else (np.zeros(1), self.frame.unit, 0)
        rows = (as_floats(self.data.array, "X")[0] - shift) * unit - rest
        axes, lengths, _ = linalg.svd(rows.T, full_matrices=False, overwrite_a=True)
        return lengths, axes.T

    def by_iteration(self, k: int) -> tuple[Floats, Floats] | None:
        """Iterate, if that should be quickest. Give up once a direct route would have won.

        A table that is read in blocks takes wide blocks of vectors, for few passes.
        """
        (n, d), data = self.shape, self.data
        width = _WIDTH if self._in_memory else k + _WIDTH
        most = min(n, d) // (2.5 * width + 30) // (1 if self._is_precise else 2)
        is_short = not self._in_memory and min(n, d) < _LONG_SIDE
        if is_short or most < 1.2 * _usual_products(k, width):
            return None
        self._centre()

        def apply(vectors: Floats, out: Floats) -> None:
            out[:] = self._image(vectors)

        solver = Eigensolver(apply, d, width, data.team, _RESIDUAL, most)
        try:
            found = solver.greatest(k)
        except TooSlowError:
            return None
        return np.sqrt(found.values), found.vectors


def _count_clear(squares: Floats, floors: Floats | float = 0) -> int:
    """Count the eigenvalues before the first that is hidden by rounding, or under its floor."""
    is_clear = (squares > CLEAR_SHARE * squares[0]) & (squares > floors) & (squares[0] >= 1e-24)
    return len(squares) if is_clear.all() else int(is_clear.argmin())


def _usual_products(k: int, width: int) -> float:
    """Return the steps that block Lanczos takes on a spectrum that falls steadily."""
    return 7 + 2 * k / width
