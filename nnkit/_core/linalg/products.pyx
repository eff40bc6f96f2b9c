"""Products of tall, thin matrices, on nnkit's threads. BLAS's would spin, and slow the next job."""

import numpy as np

cimport numpy as cnp

from nnkit._core.runtime.matrix cimport part
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport BLOCK_ROWS, Matrix

from nnkit._core.runtime.team import aligned_zeros

cnp.import_array()

cdef enum:
    # The depth of a product that stays in the level-1 cache.
    DEPTH = 96
    STEP_PRODUCTS = 1 << 24
    # Partial sums of an inner product, at most. Their number must not depend on the threads.
    MAX_PARTS = 32
    PARTS_VALUES = 1 << 20


def padded_zeros(shape, dtype):
    """Return zeros of an (n, d) shape, whose rows are whole cache lines, as the tiles need."""
    n, d = shape
    cdef Py_ssize_t width = round_up(d, 64 // np.dtype(dtype).itemsize)
    return aligned_zeros(n * width, dtype).reshape(n, width)[:, :d]


def padded(array, dtype=None):
    """Return a copy of an (n, d) array, with padded rows."""
    copy = padded_zeros(array.shape, dtype or array.dtype)
    copy[:] = array
    return copy


cdef class Product(Job):
    """A task is a band of the output's rows, for one part of the depth."""

    cdef Matrix a, b, out
    cdef Py_ssize_t band, n_bands, part_depth, step_depth

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t which = task // self.n_bands, top = task % self.n_bands * self.band
        cdef Py_ssize_t bottom = min(top + self.band, self.a.n), n, depth, at
        cdef Py_ssize_t end = min((which + 1) * self.part_depth, self.a.d)
        cdef Py_ssize_t first = which * self.part_depth + step * self.step_depth
        cdef Py_ssize_t stop = min(first + self.step_depth, end)
        cdef Matrix a, b, out
        while top < bottom:
            n, at = min(BLOCK_ROWS, bottom - top), first
            out = part(&self.out, which * self.a.n + top, n, 0, self.out.d)
            while at < stop:
                depth = min(DEPTH, stop - at)
                a, b = part(&self.a, top, n, at, depth), part(&self.b, at, depth, 0, self.b.d)
                tiles.multiply(&a, &b, &out, True)
                at += depth
            top += n
        return stop < end


def product(cnp.ndarray a, cnp.ndarray b, Team team):
    """Return the padded (n, k) `a @ b`.

    `a` is (n, d), with any strides. `b` is (d, k), padded and of the same dtype.
    """
    cdef Product job = Product()
    job.hold_matrix(&job.a, a)
    job.hold_matrix(&job.b, b)
    cdef Py_ssize_t n = job.a.n, depth = job.a.d, width = round_up(job.b.d, 16)
    cdef Py_ssize_t n_parts = clamp(min(depth // (8 * DEPTH), PARTS_VALUES // (n * width + 1)), 1,
                                    MAX_PARTS)
    out = padded_zeros((n_parts * n, job.b.d), a.dtype)
    if out.size == 0 or depth == 0:
        return out[:n]
    job.hold_matrix(&job.out, out)
    job.part_depth = ceil_div(depth, n_parts)
    job.band = BLOCK_ROWS * clamp(STEP_PRODUCTS // (16 * BLOCK_ROWS * width * job.part_depth), 1,
                                  64)
    job.step_depth = DEPTH * ceil_div(STEP_PRODUCTS, DEPTH * job.band * width)
    job.n_bands = ceil_div(n, job.band)
    team.run(job, n_parts * job.n_bands, team.workers(0.03 * n * depth * width))
    if n_parts == 1:
        return out
    return padded(out.reshape(n_parts, n, job.b.d).sum(axis=0, dtype=np.float64), a.dtype)
