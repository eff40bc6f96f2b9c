"""The orthogonal Procrustes problem."""

import numpy as np

from nnkit._core.runtime.types import Floats


def nearest_orthonormal(matrix: Floats) -> Floats:
    """Return the nearest matrix with orthonormal rows, for one that is square or wide."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left @ right)
