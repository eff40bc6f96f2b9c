from nnkit._core.runtime.tiles cimport Matrix


cdef bint finish(const Matrix* sums, const double* offset, const Matrix* to) noexcept nogil
