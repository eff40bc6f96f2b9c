"""From rows to their ids, and back by a hash table with linear probing.

A slot holds a row or -1, and the row's id is its key. So the table stays sound whatever the ids
are. There are a power of two of slots, and more than there are rows.
"""

import numpy as np

from libc.stdint cimport int64_t, uint64_t

from nnkit._core.runtime.random cimport stream


cdef inline Py_ssize_t slot_of(int64_t key, const int64_t[::1] slots,
                               const int64_t[::1] of_rows) noexcept nogil:
    """Return the slot that holds an id, or else the empty one where it belongs."""
    cdef Py_ssize_t mask = slots.shape[0] - 1
    cdef Py_ssize_t slot = stream(0, <uint64_t>key) & mask
    while slots[slot] >= 0 and of_rows[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


def enter_rows(int64_t[::1] slots, const int64_t[::1] of_rows, Py_ssize_t first, Py_ssize_t stop):
    """Enter the rows from `first` to `stop`, each in place of any earlier row with its id."""
    cdef Py_ssize_t row
    for row in range(first, stop):
        slots[slot_of(of_rows[row], slots, of_rows)] = row


def find_rows(const int64_t[::1] slots, const int64_t[::1] of_rows, const int64_t[::1] ids):
    """Return the (m,) last rows that were entered with each of (m,) `ids`, or -1 for none."""
    found = np.empty(ids.shape[0], dtype=np.int64)
    cdef int64_t[::1] rows = found
    cdef Py_ssize_t i
    with nogil:
        for i in range(ids.shape[0]):
            rows[i] = slots[slot_of(ids[i], slots, of_rows)]
    return found


def name_rows(int64_t[::1] rows, const int64_t[::1] of_rows):
    """Turn (m,) rows into their ids in place, leaving -1 as it is."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            if rows[i] >= 0:
                rows[i] = of_rows[rows[i]]
