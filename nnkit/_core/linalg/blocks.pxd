from nnkit._core.runtime.steady cimport SteadyJob
from nnkit._core.runtime.team cimport Team
from nnkit._core.runtime.tiles cimport Matrix


cdef class BlockSums(SteadyJob):
    cdef Team team
    cdef object totals
    cdef Matrix partial, scratch
    cdef double* scalars
    cdef Py_ssize_t n_rows, block_rows, task_rows, first_row, n_sums, n_parts, scratch_rows
    cdef int n_workers

    cdef int plan(self, Py_ssize_t n_rows, Py_ssize_t block_rows, double nanoseconds, tuple sums,
                  tuple scratch, object dtype, Team team, Py_ssize_t task_rows=*) except -1
    cdef double add_up(self) except? -1
    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil
