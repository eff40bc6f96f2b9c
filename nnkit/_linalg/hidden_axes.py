"""The axes that a covariance's rounding hides, found from further passes over the rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from nnkit._core.linalg.products import padded, product
from nnkit._linalg.orthogonal import straightened
from nnkit._linalg.serial import serial_blas
from nnkit._linalg.symmetric import eigenpairs

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats

# A pass leaves under a millionth of the variance that it removes. So one that removes under this
# share of the greatest eigenvalue leaves only rounding.
_LAST_LEAK, _MOST_PASSES = 1e-24, 4


def separate(
    clear: Floats, squares: Floats, hidden: Floats, image: Callable[[Floats], Floats], team: Team
) -> Floats:
    """Return `hidden` without its leaks from the `clear` axes, which are turned in place to suit.

    Both are padded rows, and together a rounded matrix's eigenvectors. `squares` are the clear
    eigenvalues, and `image` multiplies rows by the true matrix.
    """
    for _ in range(_MOST_PASSES):
        images = padded(image(hidden))
        leaks = product(images, clear.T, team) / squares
        leaked, own = np.einsum("ij,ij,j->i", leaks, leaks, squares), np.vecdot(images, hidden)
        product(-leaks, clear, team, out=hidden, add=True)
        if (leaked < np.maximum(own / 2, _LAST_LEAK * squares[0])).all():
            break
    hidden = straightened(hidden, team)[1]
    # The second term makes up the length that projecting takes, to second order in the overlaps.
    overlaps = product(hidden, clear.T, team)
    product(
        overlaps.T, padded(product(overlaps, clear, team) / 2 - hidden), team, out=clear, add=True
    )
    return hidden


def resolved(covariance: Floats, turn: Floats, team: Team) -> tuple[Floats, Floats]:
    """Return lengths and axes, given the covariance along the padded orthonormal rows of `turn`.

    Along roughly the right axes, each product is accurate to its own size.
    """
    scales = np.sqrt(covariance.diagonal())
    divisors = np.where(scales > 0, scales, 1)
    squares, vectors = eigenpairs(covariance / divisors / divisors[:, None], len(turn), team)
    root = np.sqrt(np.maximum(squares, 0))[:, None] * vectors * scales
    with serial_blas(len(turn)):
        _, lengths, axes = linalg.svd(root)
    return lengths, product(axes, turn, team)
