"""The one union-find. Threads may share it, and a set's root is always its least member."""

from libc.stdint cimport int64_t


cdef extern from * nogil:
    """
    #define load_link(link) __atomic_load_n(link, __ATOMIC_RELAXED)
    #define store_link(link, to) __atomic_store_n(link, to, __ATOMIC_RELAXED)
    """
    int64_t load_link(const int64_t* link)
    void store_link(int64_t* link, int64_t to)
    bint swap_link "__sync_bool_compare_and_swap" (int64_t* link, int64_t expected, int64_t to)


cdef inline int64_t find(int64_t* parents, int64_t i) noexcept nogil:
    cdef int64_t parent = load_link(parents + i), above = load_link(parents + parent)
    while above != parent:
        store_link(parents + i, above)
        i, parent, above = parent, above, load_link(parents + above)
    return parent


cdef inline bint join(int64_t* parents, int64_t a, int64_t b) noexcept nogil:
    """Unite two members' sets, and return whether they were apart."""
    while True:
        a, b = find(parents, a), find(parents, b)
        if a == b:
            return False
        if swap_link(parents + max(a, b), max(a, b), min(a, b)):
            return True


cdef inline void flatten(int64_t* parents, Py_ssize_t n) noexcept nogil:
    """Point every member at its root."""
    cdef Py_ssize_t i
    for i in range(n):
        parents[i] = parents[parents[i]]
