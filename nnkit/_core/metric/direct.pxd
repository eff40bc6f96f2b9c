"""How the direct tiles are fed, for both distance matrices and brute-force search."""

from libc.string cimport memset

from nnkit._core.runtime.matrix cimport address, assign, item_size, value
from nnkit._core.runtime.team cimport Team, clamp, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_PANEL_WIDTH, MINKOWSKI, MINUS_PRODUCT, UNTILED, Matrix, Norm,
)

cdef enum:
    # Longer rows are evaluated pair by pair. A panel of them would dwarf a table of few rows,
    # and the error bounds of float32 and int8 sums assume this limit.
    MAX_TILE_COLUMNS = 16384
    # Points that are passed over together stay in the level-2 cache.
    CHUNK_BYTES = 1 << 18


cdef inline bint is_slow(const Norm* norm) noexcept nogil:
    """Say whether a column costs a power or a call, which is 16 to 32 times a difference."""
    return norm.kind == MINKOWSKI or norm.kind == UNTILED


cdef inline int workers_for(const Norm* norm, Team team, double nanoseconds) except -1:
    """Do as `Team.workers` does. The user's own metric is called on the user's thread alone."""
    return 1 if norm.callback != NULL else team.workers(nanoseconds)


cdef inline bint suits_single(const Norm* norm, const Matrix* a, const Matrix* b,
                              double magnitude) noexcept nogil:
    """Say whether to use float32 tiles. Far from 1, their squares would leave its range."""
    if norm.kind == MINUS_PRODUCT:  # its terms cancel
        return False
    return a.single and b.single and not is_slow(norm) and 1e-10 < magnitude < 1e15


cdef inline bint repays_packing(const Norm* norm, Py_ssize_t n_rows, Py_ssize_t d) noexcept nogil:
    """Say whether tiles beat evaluating this many rows against every point, pair by pair."""
    if norm.kind == UNTILED:
        return norm.gaps and n_rows > 2 and d <= MAX_TILE_COLUMNS
    # A pair alone costs as much as 100 more columns; packing a column, as much as reading 8.
    return d <= MAX_TILE_COLUMNS and (norm.kind == MINKOWSKI or n_rows * (d + 100) > 8 * d)


cdef inline Py_ssize_t chunk_points(Py_ssize_t point_bytes, Py_ssize_t most) noexcept nogil:
    """Return a whole number of panels' points that fill about CHUNK_BYTES."""
    return MAX_PANEL_WIDTH * clamp(CHUNK_BYTES // (MAX_PANEL_WIDTH * point_bytes), 1,
                                   most // MAX_PANEL_WIDTH)


cdef inline const void* tile_of_rows(const Matrix* rows, Py_ssize_t first, bint single,
                                     void* scratch) noexcept nogil:
    """Return a whole tile of rows at the tile's precision: in place if they are one already."""
    cdef Py_ssize_t i, j, n = min(tiles.tile_rows, rows.n - first)
    if n == tiles.tile_rows and rows.single == single:
        return address(rows, first, 0)
    cdef Matrix source = rows[0], tile = Matrix(scratch, n, rows.d, rows.d, 1, single)
    source.column_step = 1
    for i in range(n):
        for j in range(source.d):
            assign(&tile, i, j, value(&source, first + i, j))
    memset(address(&tile, n, 0), 0, (tiles.tile_rows - n) * rows.d * item_size(single))
    return scratch
