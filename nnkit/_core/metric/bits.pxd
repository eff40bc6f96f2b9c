from libc.stdint cimport int64_t

from nnkit._core.runtime.tiles cimport BitMetric, Matrix, Norm


cdef BitMetric find_bit_metric(str name) except *
cdef void bit_keys(const Norm* norm, const Matrix* queries, Py_ssize_t query, const Matrix* data,
                   const int64_t* points, Py_ssize_t n, double* keys) noexcept nogil
