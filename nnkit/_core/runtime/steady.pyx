"""Jobs that pass over the same data again and again."""

from nnkit._core.runtime.shares cimport Share, divide, take_item
from nnkit._core.runtime.team cimport Job, Team

cdef enum:
    # Numbers that fill a cache line.
    LINE = 8


cdef class SteadyJob(Job):
    """A job whose workers take the same tasks in each run, and so find their data in cache."""

    cdef int share_out(self, Team team, Py_ssize_t n_tasks, int n_workers) except -1:
        """Run all the tasks, in place of `Team.run`."""
        if n_workers > self.capacity:
            self.shares = <Share*>self.allocate(
                n_workers * (sizeof(Share) + LINE * sizeof(Py_ssize_t))
            )
            self.taken, self.capacity = <Py_ssize_t*>(self.shares + n_workers), n_workers
        self.n_sharing = n_workers
        divide(self.shares, n_workers, n_tasks)
        return team.run(self, n_tasks, n_workers)

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        if step == 0:
            self.taken[LINE * worker] = take_item(self.shares, self.n_sharing, worker)
        return self.work(worker, self.taken[LINE * worker], step)

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        """Do what `Job.step` would."""
        return False
