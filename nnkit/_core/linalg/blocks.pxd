from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.runtime.tiles cimport Matrix


cdef class BlockSums(Job):
    cdef Matrix data, partial
    cdef double[:, :, ::1] totals
    cdef Py_ssize_t part_blocks, step_blocks
    cdef Matrix scratch

    cdef object add_up(self, Py_ssize_t n_sums, Py_ssize_t width, Py_ssize_t scratch_width,
                       Team team)
    cdef void block(self, Py_ssize_t first, const Matrix* rows, Matrix* scratch,
                    const Matrix* sums) noexcept nogil
