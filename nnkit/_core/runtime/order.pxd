"""The order of neighbours, by (distance, id): one sort and one heap. Ids are distinct."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from nnkit._core.runtime.team cimport tiles
from nnkit._core.runtime.tiles cimport SHORT_LIST


cdef inline bint precedes(double a, int64_t a_id, double b, int64_t b_id) noexcept nogil:
    return (a < b) | ((a == b) & (a_id < b_id))


cdef inline void swap(double* distances, int64_t* ids, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    distances[i], distances[j] = distances[j], distances[i]
    ids[i], ids[j] = ids[j], ids[i]


cdef inline void sort_hits(double* distances, int64_t* ids, Py_ssize_t n) noexcept nogil:
    """Sort in place: quicksort on scattered pivots, with no branch in its partition."""
    cdef double[SHORT_LIST] short_distances
    cdef int64_t[SHORT_LIST] short_ids
    cdef uint64_t scatter = n
    cdef Py_ssize_t i, n_before
    cdef double pivot
    cdef int64_t pivot_id
    cdef bint before
    while n > SHORT_LIST:
        for i in range(3):
            scatter = scatter * 6364136223846793005ULL + 1442695040888963407ULL
            swap(distances, ids, i, (scatter >> 24) % n)
        for i in range(3):  # the median of those three moves to place 1
            if precedes(distances[i % 2 + 1], ids[i % 2 + 1], distances[i % 2], ids[i % 2]):
                swap(distances, ids, i % 2, i % 2 + 1)
        swap(distances, ids, 1, n - 1)
        pivot, pivot_id = distances[n - 1], ids[n - 1]

        n_before = 0
        for i in range(n - 1):
            before = precedes(distances[i], ids[i], pivot, pivot_id)
            swap(distances, ids, i, n_before)
            n_before += before
        swap(distances, ids, n_before, n - 1)

        if 2 * n_before < n:  # recursion on the smaller side bounds the stack
            sort_hits(distances, ids, n_before)
            distances, ids, n = distances + n_before + 1, ids + n_before + 1, n - n_before - 1
        else:
            sort_hits(distances + n_before + 1, ids + n_before + 1, n - n_before - 1)
            n = n_before
    if n > 1:
        memcpy(short_distances, distances, n * sizeof(double))
        memcpy(short_ids, ids, n * sizeof(int64_t))
        tiles.sort_short(short_distances, short_ids, n, distances, ids)


cdef inline void sift_down(double* distances, int64_t* ids, Py_ssize_t n, Py_ssize_t hole,
                           double distance, int64_t id) noexcept nogil:
    """Put a hit in the place of entry `hole` of a heap that has its worst hit on top."""
    cdef Py_ssize_t child = 2 * hole + 1
    while child < n:
        if child + 1 < n:
            child += precedes(distances[child], ids[child], distances[child + 1], ids[child + 1])
        if precedes(distances[child], ids[child], distance, id):
            break
        distances[hole], ids[hole] = distances[child], ids[child]
        hole, child = child, 2 * child + 1
    distances[hole], ids[hole] = distance, id
