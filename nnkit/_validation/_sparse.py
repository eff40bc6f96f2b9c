"""Reading SciPy's sparse types. This module is imported only once one has been seen."""

from typing import Any

from scipy.sparse import csr_array

from nnkit._core.runtime.team import Team
from nnkit._core.sparse.rows import tidy_copy
from nnkit._validation._numbers import as_floats

_LONGEST_SIDE = 2**31 - 1


class SparseTable(csr_array):  # type: ignore[misc]
    """Compressed rows of floats, with ascending columns and no stored zero."""

    def __len__(self) -> int:
        return int(self.shape[0])  # as for a dense table


def as_sparse_table(data: Any, name: str, embedded: bool, team: Team) -> SparseTable:
    """Return a copy of a 2-D table, sparse or dense. `embedded` rows may have one more column."""
    if data.shape[0] > _LONGEST_SIDE or data.shape[1] > _LONGEST_SIDE + embedded:
        raise ValueError(f"{name} has shape {data.shape}, but sparse sides must be below 2 ** 31.")
    if getattr(data, "format", None) == "csr" and (parts := tidy_copy(data, team)):
        return SparseTable(parts, shape=data.shape)
    matrix = SparseTable(data, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.data = as_floats(matrix.data, name)[0]
    matrix.eliminate_zeros()
    return matrix


def as_csr_array(table: Any) -> Any:
    """Return SciPy's own type over the same memory."""
    return csr_array(table)
