"""Products of matrices, on nnkit's threads. BLAS's would spin, and slow the next job."""

import numpy as np

cimport cython
cimport numpy as cnp

from nnkit._core.linalg.moving cimport add_parts
from nnkit._core.runtime.matrix cimport address, item_size, part
from nnkit._core.runtime.steady cimport SteadyJob
from nnkit._core.runtime.team cimport Team, ceil_div, clamp, prefetch, round_up, tiles
from nnkit._core.runtime.tiles cimport Frame, Matrix

from nnkit._core.runtime.team import aligned_zeros

cnp.import_array()

cdef enum:
    # The rows, columns and depth that are multiplied at once, and stay in the cache.
    BAND = 48
    STRIP = 240
    DEPTH = 96
    # Dot products go deeper, to repay adding up their lanes.
    DOT_DEPTH = 1024
    # The CPU can prefetch this many rows at once, which matters if each is used but a few times.
    STREAMS = 32
    STREAM_STRIP = 128
    # Rows that are to be centred are prefetched this far ahead.
    ROWS_AHEAD = 16
    # The products in a task, at least, and in a step, at most.
    LEAST_PRODUCTS = 1 << 17
    STEP_PRODUCTS = 1 << 24
    # The depth is cut until there are this many tasks. That must not depend on the threads.
    ENOUGH_TASKS = 96


def padded_zeros(shape, dtype):
    """Return zeros of an (n, d) shape, whose rows are whole cache lines, as the tiles need."""
    cdef Py_ssize_t n = shape[0], size = np.dtype(dtype).itemsize
    cdef Py_ssize_t n_lines = ceil_div(shape[1] * size, 64)
    n_lines += n_lines % 8 == 0  # or a column would crowd into a few sets of the cache
    values = aligned_zeros(n * n_lines * 64 // size, dtype)
    return np.ndarray(shape, dtype, values, 0, (n_lines * 64, size))


def padded(array, dtype=None):
    """Return a copy of an (n, d) array, with padded rows."""
    copy = padded_zeros(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy


@cython.final
cdef class Product(SteadyJob):
    """A task is a rectangle of the output, for one part of the depth."""

    cdef Matrix a, b, out, scratch
    cdef Frame frame
    cdef Py_ssize_t height, width, n_across, n_rectangles, strip, depth, part_depth, step_depth
    cdef bint add, lower

    cdef Py_ssize_t plan(self) noexcept:
        """Cut up the work, and return the number of parts of the depth."""
        cdef Py_ssize_t n = self.a.n, d = self.a.d, m = self.b.d
        cdef Py_ssize_t total = max(n, 4) * d * round_up(m, 8)
        cdef Py_ssize_t share = clamp(total // (2 * ENOUGH_TASKS), LEAST_PRODUCTS, STEP_PRODUCTS)
        cdef Py_ssize_t least_rows = BAND if self.frame.centre == NULL else 4 * BAND
        if self.b.row_step == 1:
            self.strip, self.depth = BAND, DOT_DEPTH
        elif n > BAND or m <= STRIP:
            self.strip, self.depth = STRIP, DEPTH
        else:
            self.strip, self.depth = STREAM_STRIP, STREAMS
        self.strip = min(self.strip, round_up(m, 16))
        self.height = min(round_up(max(share // (d * self.strip), least_rows), BAND), n)
        self.width = self.strip * max(share // (d * self.strip * max(self.height, 4)), 1)
        self.n_across = ceil_div(m, self.width)
        self.n_rectangles = ceil_div(n, self.height) * self.n_across
        self.step_depth = round_up(ceil_div(STEP_PRODUCTS, self.height * self.width), self.depth)
        cdef Py_ssize_t n_parts = min(ENOUGH_TASKS, total // LEAST_PRODUCTS) // self.n_rectangles
        self.part_depth = round_up(ceil_div(d, clamp(d // (4 * DEPTH), 1, max(n_parts, 1))), 16)
        return ceil_div(d, self.part_depth)

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t which = task // self.n_rectangles, place = task % self.n_rectangles
        cdef Py_ssize_t top = place // self.n_across * self.height
        cdef Py_ssize_t left = place % self.n_across * self.width
        cdef Py_ssize_t bottom = min(top + self.height, self.a.n)
        cdef Py_ssize_t right = min(left + self.width, bottom if self.lower else self.b.d)
        cdef Py_ssize_t start = which * self.part_depth
        cdef Py_ssize_t end = min(start + self.part_depth, self.a.d)
        cdef Py_ssize_t first = start + step * self.step_depth, at, band, i
        cdef Py_ssize_t stop = min(first + self.step_depth, end)
        cdef Matrix a, b, out
        while left < right:
            at = first
            while at < stop:
                b = part(&self.b, at, min(self.depth, stop - at), left,
                         min(self.strip, right - left))
                if self.frame.centre != NULL:
                    b = self.centred(worker, &b, left)
                for band in range(ceil_div(bottom - top, BAND)):
                    i = top + band * BAND
                    a = part(&self.a, i, min(BAND, bottom - i), at, b.n)
                    out = part(&self.out, which * self.a.n + i, a.n, left, b.d)
                    tiles.multiply(&a, &b, &out, self.add or at > start)
                at += b.n
            left += self.strip
        return stop < end

    cdef inline Matrix centred(self, int worker, const Matrix* b, Py_ssize_t left) noexcept nogil:
        cdef Frame frame = Frame(self.frame.centre + left, 1, 0)
        cdef Matrix to = part(&self.scratch, worker * self.depth, b.n, 0, b.d), row, out
        cdef Py_ssize_t i, line
        for i in range(b.n):
            for line in range(ceil_div(b.d * item_size(b.single), 64)):
                prefetch(<char*>address(b, i + ROWS_AHEAD, 0) + 64 * line)
            row, out = part(b, i, 1, 0, b.d), part(&to, i, 1, 0, b.d)
            tiles.centre_rows(&frame, &row, &out)
        return to


def product(cnp.ndarray a, cnp.ndarray b, Team team, *, centre=None, cnp.ndarray out=None,
            bint add=False, bint lower=False):
    """Return the padded (n, k) `a @ b`. A padded `out` is set to that, or has it added.

    `a` is (n, d), with any strides. `b` is (d, k), padded and of the same dtype. Or else `a` and
    `b.T` both have contiguous rows, and need no padding.

    With a (k,) `centre`, `a` is float64, and is multiplied by `b - centre`, where `b` has
    contiguous rows of either precision. With `lower`, entries above the diagonal are not valid.
    """
    cdef Product job = Product()
    job.hold_matrix(&job.a, a)
    job.hold_matrix(&job.b, b)
    job.hold_array(&job.frame.centre, centre)
    cdef Py_ssize_t n = job.a.n, k = job.b.d
    if out is None:
        out = padded_zeros((n, k), a.dtype)
    if n == 0 or k == 0 or job.a.d == 0:
        out[...] = out if add else 0
        return out
    cdef Py_ssize_t n_parts = job.plan()
    cdef int n_workers = team.workers(0.03 * (n + 8) * job.a.d * (k + 8))
    n_workers = min(n_workers, n_parts * job.n_rectangles)
    if centre is not None:
        job.hold_matrix(&job.scratch, padded_zeros((n_workers * job.depth, job.strip), a.dtype))
    job.hold_matrix(&job.out, out if n_parts == 1 else padded_zeros((n_parts * n, k), a.dtype))
    job.add, job.lower = add and n_parts == 1, lower
    job.share_out(team, n_parts * job.n_rectangles, n_workers)
    if n_parts > 1:
        add_parts(&job.out, out, add, team)
    return out
