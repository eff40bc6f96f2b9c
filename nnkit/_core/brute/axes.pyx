"""Short rows, whose distances bound those of their points from below.

A point's short row is its coordinates on a few orthonormal axes, and then the length of the rest.
The bound holds for any axes; docs/exactness.md has the proof. `survey` finds ones that are tight.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt

from nnkit._core.metric.stored cimport StoredPoints, as_stored, stored_points, stored_scratch_bytes
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, round_up, tiles
from nnkit._core.runtime.tiles cimport BLOCK_ROWS, MAX_PANEL_WIDTH, MAX_SHORT_WIDTH, Matrix

from nnkit._core.runtime.team import aligned_zeros

cnp.import_array()

cdef enum:
    TASK_ROWS = 4 * BLOCK_ROWS

# The length of an axis in 16-bit integers.
WORD_LENGTH = 32000
# A short row's width is a multiple of the first, up to the second.
WIDTH_STEP, MOST_WIDTH = 16, MAX_SHORT_WIDTH


cdef class Axes(Arena):
    """The axes of short rows, in the frame of a (d,) `centre` and a `unit`.

    `words` is (width, d) int16: each axis times WORD_LENGTH, and then one row of zeros or more.
    `skew` bounds the norm of the axes' Gram matrix less the identity.
    """

    def __init__(self, cnp.ndarray centre, double unit, words, double skew, double usual_tail):
        cdef Py_ssize_t width = len(words), d = len(centre), n_groups = ceil_div(d, 2)
        if width % WIDTH_STEP or not 0 < width <= MAX_SHORT_WIDTH:
            raise ValueError(f"short rows cannot be {width} wide")
        self.centre, self.words = centre, words
        self.hold_array(&self.frame.centre, centre)
        self.frame.unit, self.frame.floor = unit, underflow_floor(d, unit)
        padded = np.zeros((round_up(width, MAX_PANEL_WIDTH), 2 * n_groups), np.int16)
        padded[:width, :d] = words
        groups = padded.view(np.int32).reshape(-1, tiles.panel_width, n_groups).swapaxes(1, 2)
        panels = aligned_zeros(groups.size, np.int32)
        panels.reshape(groups.shape)[:] = groups
        self.hold_array(&self.projection.words, panels)
        self.projection.n_groups, self.projection.width = n_groups, width
        self.projection.step = 1.0 / WORD_LENGTH
        self.projection.skew, self.projection.usual_tail = skew, usual_tail

    def layout(self):
        """Return what the constructor needs besides the frame."""
        return {"axes": self.words, "skew": self.projection.skew,
                "usual_tail": self.projection.usual_tail}

    def shorten(self, points, Team team):
        """Return float32 (n, width) short rows and (n,) errors, for C-contiguous or stored points.

        Both are in the frame's units. Two points are no nearer than their short rows are, less
        both errors. A point that is too far from the centre has an infinite error.
        """
        cdef Shorten job = Shorten()
        job.axes, job.points = self, as_stored(points)
        cdef Py_ssize_t n = len(points), d = job.points.rows.points.d, width = len(self.words)
        cdef int n_workers = team.workers(0.012 * n * d * width)
        job.short_rows = short_rows = np.empty((n, width), np.float32)
        job.errors = errors = np.empty(n, np.float32)
        job.scratch_step = round_up(4 * shortening_floats(d), 64)
        job.scratch = <char*>job.allocate(n_workers * job.scratch_step)
        job.decoded = <char*>job.allocate(n_workers * stored_scratch_bytes(&job.points.rows))
        team.run(job, ceil_div(n, TASK_ROWS), n_workers)
        return short_rows, errors


@cython.final
cdef class Shorten(Job):
    cdef Axes axes
    cdef StoredPoints points
    cdef float[:, ::1] short_rows
    cdef float[::1] errors
    cdef char* scratch
    cdef char* decoded
    cdef Py_ssize_t scratch_step

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i = task * TASK_ROWS, stop = min(i + TASK_ROWS, self.errors.shape[0])
        cdef Matrix tile
        while i < stop:
            tile = stored_points(&self.points.rows, i, min(tiles.tile_rows, stop - i),
                                 self.decoded + worker * stored_scratch_bytes(&self.points.rows))
            tiles.shorten(&self.axes.frame, &self.axes.projection, &tile, &self.short_rows[i, 0],
                          &self.errors[i], <float*>(self.scratch + worker * self.scratch_step))
            i += tile.n
        return False


def gram_schmidt(const double[:, :] gram):
    """Return (r, m) mixtures that are orthonormal, of m vectors with this Gram matrix.

    Each is of the vectors so far, and one that adds next to nothing is left out. This inverts
    Cholesky's factor, without LAPACK, whose threads would spin on into the search.
    """
    cdef Py_ssize_t i, j, c, m = gram.shape[0]
    cdef double factor
    rows = np.hstack([gram, np.eye(m)])
    kept = np.zeros(m, bool)
    cdef double[:, ::1] both = rows
    for i in range(m):
        if not both[i, i] > 1e-10 * gram[i, i]:
            continue
        kept[i], factor = True, 1 / sqrt(both[i, i])
        for c in range(i, m + i + 1):
            both[i, c] *= factor
        for j in range(i + 1, m):
            factor = both[i, j]
            for c in range(j, m + i + 1):
                both[j, c] -= factor * both[i, c]
    return rows[kept, m:]
