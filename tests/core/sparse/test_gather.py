"""Copies of sparse rows are SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from nnkit._core.runtime.team import Team
from nnkit._core.sparse.gather import dense_rows, sparse_rows
from nnkit._core.sparse.rows import tidy_copy


def matrix_of(dense, index=np.int32):
    matrix = csr_array(dense)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    return matrix


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("m", [0, 1, 4000])
def test_listed_rows(index, dtype, m):
    rng = np.random.default_rng(0)
    X = rng.random((50, 12), dtype) * (rng.random((50, 12)) < 0.15)
    matrix, rows = matrix_of(X, index), rng.integers(-50, 50, m)
    assert_array_equal(sparse_rows(matrix, rows, Team(3)).toarray(), X[rows], strict=True)
    assert_array_equal(dense_rows(matrix, rows, Team(3)), X[rows], strict=True)


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_any_one_fault_makes_rows_untidy(index):
    X = np.float64([[0, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, 1], [1, 0, 0], [0, 0, 1]])
    assert tidy_copy(matrix_of(X, index), Team(1))
    for entry, column in [(0, 1), (0, -1), (1, 0), (2, 2), (3, 0), (3, 3), (4, -1), (5, 3)]:
        matrix = matrix_of(X, index)
        matrix.indices[entry] = column
        assert tidy_copy(matrix, Team(1)) is None
    for entry in range(6):
        matrix = matrix_of(X, index)
        matrix.data[entry] = 0
        assert tidy_copy(matrix, Team(1)) is None
