from nnkit._core.runtime.shares cimport Share
from nnkit._core.runtime.team cimport Job, Team


cdef class SteadyJob(Job):
    cdef Share* shares
    cdef Py_ssize_t* taken  # the task that each worker is at, a cache line apart
    cdef int n_sharing, capacity

    cdef int share_out(self, Team team, Py_ssize_t n_tasks, int n_workers) except -1
    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil
