"""An isolation tree's node. Values are compared as integers of the same order."""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    # Rows whose loads overlap.
    ABREAST = 8
    STEP_TREES = 1024
    # The scratch memory of all the threads that score, once there are more than two.
    TEAM_BYTES = 48 << 20


cdef struct IsolationNode:
    uint64_t threshold  # greater values go right
    uint32_t column
    uint32_t link  # the left child, with the right one after it; a leaf links to itself


cdef inline uint64_t ordered(double x) noexcept nogil:
    cdef uint64_t bits
    x += 0.0  # -0 becomes 0
    memcpy(&bits, &x, sizeof(bits))
    return bits ^ (<uint64_t>(<int64_t>bits >> 63) | 1ULL << 63)


cdef inline int within_memory(int n_workers, Py_ssize_t worker_bytes) noexcept:
    return min(n_workers, max(TEAM_BYTES // worker_bytes, 2))
