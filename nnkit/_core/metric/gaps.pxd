"""How far the float32 keys of simd/gaps.c can exceed the canonical ones.

Rounding both points moves a difference by at most 2^-23 |q|, and a share of itself. So a float32
key is at most `gap_margin` times the canonical key, plus a `gap_floor` that depends on the query
alone. docs/exactness.md has the proof.
"""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs

from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.tiles cimport GOWER, GapScale, Matrix, Norm


cdef inline double gap_margin(Py_ssize_t d) noexcept nogil:
    return 1 + 2.0 ** -9 + (d + 8) * 2.0 ** -22


cdef inline double gap_floor(const Norm* norm, const Matrix* queries, Py_ssize_t i) noexcept nogil:
    cdef const GapScale* scale
    cdef double size, error = 0
    cdef Py_ssize_t j
    for j in range(queries.d):
        size = fabs(value(queries, i, j)) + 1e-30  # which covers underflow
        if size > 1e30:
            return INFINITY
        if norm.gaps == GOWER:
            scale = norm.scales + j
            if scale.weight == 0:
                continue
            if min(scale.factor, scale.weight) < 1e-30:
                return INFINITY
            # Rounding cannot part equal values, so a category has no error.
            size *= 0 if scale.factor == DBL_MAX else scale.factor / scale.weight
        if size > error:  # false at a gap
            error = size
    error *= 1.001 * 2.0 ** -23
    return 1e-30 + (error if norm.gaps == GOWER else 513 * queries.d * error * error)
