cimport numpy as cnp

from nnkit._core.runtime.team cimport Team
from nnkit._core.runtime.tiles cimport Matrix


cdef void copy(const Matrix* source, const Matrix* to) noexcept nogil
cdef int add_parts(const Matrix* parts, cnp.ndarray totals, bint onto, Team team) except -1
