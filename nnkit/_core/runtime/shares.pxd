"""Handing out items so that a worker meets the same ones each time, while they are in its cache.

Each worker has a share of consecutive items, and goes on to the others' once it has none left.
"""

from libc.stdint cimport int64_t

from nnkit._core.runtime.team cimport fetch_add


cdef struct Share:
    int64_t next, stop
    int64_t[6] padding  # to a cache line


cdef inline void divide(Share* shares, int n_workers, Py_ssize_t n_items) noexcept nogil:
    cdef int worker
    for worker in range(n_workers):
        shares[worker].next = worker * n_items // n_workers
        shares[worker].stop = (worker + 1) * n_items // n_workers


cdef inline Py_ssize_t take_item(Share* shares, int n_workers, int worker) noexcept nogil:
    """Return an item that no other call has. There must be one left."""
    cdef Py_ssize_t item = fetch_add(&shares[worker].next, 1)
    while item >= shares[worker].stop:
        worker = (worker + 1) % n_workers
        item = fetch_add(&shares[worker].next, 1)
    return item
