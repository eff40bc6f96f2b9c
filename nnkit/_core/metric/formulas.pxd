from libc.stdint cimport int64_t

from nnkit._core.runtime.tiles cimport Matrix, Norm

# Writes the n keys from one row of `queries` to the listed rows of `data`.
ctypedef void (*Formula)(const Norm* norm, const Matrix* queries, Py_ssize_t query,
                         const Matrix* data, const int64_t* points, Py_ssize_t n,
                         double* keys) noexcept nogil

cdef Formula find_formula(str name) except NULL

cdef double minkowski(double p, const Matrix* a, Py_ssize_t i, const Matrix* b,
                      Py_ssize_t j, const double* periods=*) noexcept nogil
