"""NumPy's gather, scatter and compaction, on threads. No index is checked."""

import numpy as np

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from nnkit._core.runtime.sets cimport load_link, store_link
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team


@cython.final
cdef class Moves(Spans):
    """Copies rows between a list and their places in a table. A row is some runs of bytes."""

    cdef const uint8_t[:, :, :] source
    cdef uint8_t[:, :, :] target
    cdef const int64_t[::1] places  # None for all the rows, in order
    cdef bint gathers

    cdef Py_ssize_t move(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t run, size = self.source.shape[2]
        for run in range(self.source.shape[1]):
            if size == 8:  # a constant size needs no call
                self.move_run(first, stop, run, 8)
            elif size == 16:
                self.move_run(first, stop, run, 16)
            elif size == 4:
                self.move_run(first, stop, run, 4)
            elif size == 1:
                self.move_run(first, stop, run, 1)
            else:
                self.move_run(first, stop, run, size)
        return 0

    cdef inline void move_run(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t run,
                              Py_ssize_t size) noexcept nogil:
        cdef const uint8_t* source = &self.source[0, run, 0]
        cdef uint8_t* target = &self.target[0, run, 0]
        cdef const int64_t* places
        cdef Py_ssize_t i, place, n = self.source.shape[0]
        cdef Py_ssize_t source_step = self.source.strides[0], target_step = self.target.strides[0]
        if self.places is None:
            for i in range(first, stop):
                memcpy(target + i * target_step, source + i * source_step, size)
            return
        places = &self.places[0]
        if self.gathers:
            for i in range(first, stop):
                place = places[i] + (n if places[i] < 0 else 0)
                memcpy(target + i * target_step, source + place * source_step, size)
        else:
            for i in range(first, stop):
                memcpy(target + places[i] * target_step, source + i * source_step, size)


cdef int move_rows(source, target, places, bint gathers, Team team) except -1:
    cdef Moves job = Moves()
    if source.size == 0 or target.size == 0:
        return 0
    source, target = (source[:, None], target[:, None]) if source.ndim == 1 else (source, target)
    if source.strides[1] == target.strides[1] == source.itemsize:
        source, target = source[:, None], target[:, None]
    else:
        source, target = source[:, :, None], target[:, :, None]
    job.source, job.target = source.view(np.uint8), target.view(np.uint8)
    job.places = None if places is None else np.ascontiguousarray(places, np.int64)
    job.gathers = gathers
    job.cut(len(source if places is None else places),
            job.source.shape[1] * (3 + 0.25 * job.source.shape[2]), team)
    return job.each(<Pass>Moves.move)


def take(values, rows, Team team, out=None):
    """Return `values[rows]`, for 1-D or 2-D numbers in any layout and (m,) `rows`.

    A negative row counts from the end. `out` has the values' type, and any layout.
    """
    if out is None:
        out = np.empty((len(rows), *values.shape[1:]), values.dtype)
    move_rows(values, out, rows, True, team)
    return out


def copy_to(out, values, Team team):
    """Set `out[:] = values` and return `out`. They have one shape and type, and any layouts."""
    move_rows(values, out, None, True, team)
    return out


def put(out, rows, values, Team team):
    """Set `out[rows] = values` and return `out`. The (m,) rows are distinct and not negative."""
    values = np.broadcast_to(np.asarray(values, out.dtype), (len(rows), *out.shape[1:]))
    move_rows(values, out, rows, False, team)
    return out


@cython.final
cdef class Marked(Spans):
    cdef const uint8_t[::1] mask
    cdef int64_t* places

    cdef Py_ssize_t count(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, n = 0
        for i in range(first, stop):
            n += self.mask[i] != 0
        return n

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t at) noexcept nogil:
        list_marked(&self.mask[0], NULL, first, stop, self.places + at)
        return 0


def marked(mask, Team team):
    """Return `np.flatnonzero(mask)`, for a contiguous (n,) mask of bytes."""
    cdef Marked job = Marked()
    job.mask = mask.view(np.uint8)
    job.cut(len(mask), 2, team)
    places = np.empty(job.each(<Pass>Marked.count), np.int64)
    job.hold_array(&job.places, places)
    job.each(<Pass>Marked.write)
    return places


@cython.final
cdef class Ramp(Spans):
    cdef int64_t[::1] out
    cdef int64_t start, rise

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef int64_t start = self.start, rise = self.rise
        cdef Py_ssize_t i
        for i in range(first, stop):
            self.out[i] = start + i * rise
        return 0


def ramp(Py_ssize_t n, Team team, int64_t start=0, int64_t rise=1):
    """Return `start + rise * np.arange(n)`."""
    cdef Ramp job = Ramp()
    job.out = out = np.empty(n, np.int64)
    job.start, job.rise = start, rise
    job.cut(n, 4, team)  # new memory's page faults cost the most
    job.each(<Pass>Ramp.write)
    return out


def inverse(order, Team team):
    """Return the place of each number in an (n,) `order` of those below n."""
    return put(np.empty_like(order), order, ramp(len(order), team), team)


@cython.final
cdef class Roots(Spans):
    cdef int64_t[::1] parents

    cdef Py_ssize_t lift(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        # Only roots are ever stored, so threads that cross paths cannot undo each other's work.
        cdef int64_t* parents = &self.parents[0]
        cdef int64_t i, at, above, root
        for i in range(first, stop):
            at, root = i, load_link(parents + i)
            while load_link(parents + root) != root:
                root = load_link(parents + root)
            above = load_link(parents + at)
            while above != root:
                store_link(parents + at, root)
                at, above = above, load_link(parents + above)
        return 0


def to_roots(parents, Team team):
    """Point each of a forest's (n,) `parents` at its root, which is its own parent. Return them."""
    cdef Roots job = Roots()
    job.parents = parents
    job.cut(len(parents), 4, team)
    job.each(<Pass>Roots.lift)
    return parents
