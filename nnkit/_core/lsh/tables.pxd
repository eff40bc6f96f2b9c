from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from nnkit._core.brute.screen cimport Screen
from nnkit._core.runtime.team cimport Arena
from nnkit._core.runtime.tiles cimport Codes, Matrix, Sketch

cdef enum:
    # The standard deviation of a plane's entries.
    PLANE_SPREAD = 20
    # Rows that may be read past the end of a bucket.
    BUCKET_PAD = 32
    # The top bit of a bucket's start says that it has lost rows. Its last entry is then its size.
    START_MASK = 0x7FFFFFFF


cdef class Sketches(Arena):
    cdef readonly Screen screen
    cdef object storage
    cdef Codes planes
    cdef Sketch* sketches
    cdef public double shortest  # at most any point's length, in the frame's units

    cdef void hash_tile(self, const Matrix* points, Py_ssize_t first, Py_ssize_t n,
                        const Codes* codes, int32_t* products, Sketch* out) noexcept nogil


cdef class HashTables:
    cdef readonly Py_ssize_t n_tables, n_bits, n_rows
    cdef readonly int slot_bits
    cdef Sketches sketches
    cdef const int64_t[:, ::1] picks
    cdef uint32_t[:, ::1] starts  # of each table: its buckets' places in `rows`, and their end
    cdef uint32_t[:, ::1] rows


cdef inline uint32_t table_key(const Sketch* sketch, const int64_t* picks,
                               Py_ssize_t n_bits) noexcept nogil:
    cdef uint32_t key = 0
    cdef Py_ssize_t b
    for b in range(n_bits):
        key |= ((sketch.bits[picks[b] >> 5] >> (picks[b] & 31)) & 1) << b
    return key


cdef inline uint32_t bucket_size(const uint32_t* start, const uint32_t* rows) noexcept nogil:
    """Return the number of rows in a bucket, given its entry in `starts` and its table's rows."""
    cdef uint32_t end = start[1] & START_MASK
    return rows[end - 1] if start[0] > <uint32_t>START_MASK else end - start[0]


cdef inline uint32_t bucket_of(uint32_t key, Py_ssize_t n_bits, int slot_bits) noexcept nogil:
    """Return the key itself or, where keys far outnumber points, a hash of it."""
    if n_bits == slot_bits:
        return key
    return (<uint64_t>key * 0x9E3779B97F4A7C15ULL) >> (64 - slot_bits)
