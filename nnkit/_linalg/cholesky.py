"""Cholesky's factorisation on nnkit's threads, in steps between which Ctrl-C can land."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dtrsm

from nnkit._core.linalg.products import product
from nnkit._linalg.serial import serial_blas

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats

# Wider panels read the factor fewer times, and leave more of the work to one thread.
_PANEL = 48


@serial_blas()
def solver(matrix: Doubles, team: Team) -> Callable[[Floats], Floats]:
    """Return the function that divides columns by a positive definite matrix.

    The matrix is C-contiguous, and its lower half is overwritten with its factor.
    """
    for first in range(0, len(matrix), _PANEL):
        done, panel = matrix[first:, :first], matrix[first:, first : first + _PANEL]
        width = panel.shape[1]
        rest = np.subtract(panel, product(done, done[:width].T, team), order="C")
        panel[:width] = corner = np.linalg.cholesky(rest[:width])
        if len(rest) > width:
            panel[width:] = dtrsm(1, corner, rest[width:].T, lower=True, overwrite_b=True).T
    return partial(linalg.cho_solve, (matrix.T, False), check_finite=False)
