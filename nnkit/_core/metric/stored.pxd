"""Reading points from rows that are stored as they were given. `StoredRows` is in simd/tiles.h."""

from libc.stdint cimport int64_t

from nnkit._core.metric.distance cimport DistanceView, canonical_distances
from nnkit._core.runtime.matrix cimport address, item_size, part
from nnkit._core.runtime.team cimport Arena, prefetch, tiles
from nnkit._core.runtime.tiles cimport MAX_TILE_ROWS, Matrix, StoredRows

cdef enum:
    # Rows that are decoded and then evaluated together. With a query, they are within a tile.
    DECODED_RUN = 4
    # The start of a row that is prefetched. The CPU follows a longer one on its own.
    PREFETCHED_BYTES = 512


cdef class StoredPoints(Arena):
    cdef StoredRows rows
    cdef readonly object dtype


cdef StoredPoints as_stored(points)


cdef inline Py_ssize_t decoded_bytes(const StoredRows* rows, Py_ssize_t n) noexcept nogil:
    """Return the scratch that `stored_points` needs for n rows."""
    return 0 if rows.points.data != NULL else n * rows.points.d * item_size(rows.points.single)


cdef inline Py_ssize_t stored_scratch_bytes(const StoredRows* rows) noexcept nogil:
    """Return the scratch that `stored_distances` needs, which also holds a tile of points."""
    return decoded_bytes(rows, MAX_TILE_ROWS)


cdef inline void prefetch_stored(const StoredRows* rows, Py_ssize_t row) noexcept nogil:
    cdef const char* values = <const char*>rows.values + row * rows.row_bytes
    cdef Py_ssize_t line
    for line in range((min(rows.row_bytes, <Py_ssize_t>PREFETCHED_BYTES) + 63) >> 6):
        prefetch(values + 64 * line)
    if rows.terms != NULL:
        prefetch(rows.terms + rows.n_terms * row)


cdef inline Matrix stored_points(const StoredRows* rows, Py_ssize_t first, Py_ssize_t n,
                                 void* scratch) noexcept nogil:
    """Return the (n, d) points from `first` on: in place if they are stored, or else in scratch."""
    cdef Matrix points = rows.points
    cdef Py_ssize_t i
    if points.data != NULL:
        return part(&points, first, n, 0, points.d)
    points.data, points.n = scratch, n
    for i in range(n):
        tiles.decode_row(rows, first + i, address(&points, i, 0))
    return points


cdef inline void stored_distances(const StoredRows* rows, const DistanceView* metric,
                                  const Matrix* queries, Py_ssize_t query, const int64_t* listed,
                                  Py_ssize_t n, double* out, void* scratch) noexcept nogil:
    """Write the canonical distances from one embedded query to the n listed rows.

    If `queries` has NULL for its data, the query is the stored row of that number.
    """
    cdef int64_t[DECODED_RUN] places
    cdef Matrix own, run = rows.points
    cdef Py_ssize_t r, first = 0
    if run.data != NULL:
        canonical_distances(metric, queries, query, &rows.points, listed, n, out)
        return
    for r in range(min(n, <Py_ssize_t>DECODED_RUN)):
        prefetch_stored(rows, listed[r])
    run.data = scratch
    if queries.data == NULL and n:
        own = stored_points(rows, query, 1, address(&run, DECODED_RUN, 0))
        queries, query = &own, 0
    while first < n:
        run.n = min(n - first, <Py_ssize_t>DECODED_RUN)
        for r in range(run.n):
            if first + r + DECODED_RUN < n:
                prefetch_stored(rows, listed[first + r + DECODED_RUN])
            tiles.decode_row(rows, listed[first + r], address(&run, r, 0))
            places[r] = r
        canonical_distances(metric, queries, query, &run, places, run.n, out + first)
        first += run.n
