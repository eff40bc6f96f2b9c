cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdint cimport int64_t, uint64_t

from nnkit._core.brute.screen cimport Gauge, Screen
from nnkit._core.metric.bits cimport Slices
from nnkit._core.metric.distance cimport DistanceView, outer_key
from nnkit._core.metric.stored cimport StoredPoints
from nnkit._core.runtime.team cimport Job, Team
from nnkit._core.runtime.tiles cimport (
    MAX_SURVIVORS, BitQuery, Codes, Frame, Matrix, StoredRows, Sweep,
)


cdef class ScanPoints:
    cdef readonly object points
    cdef readonly Screen screen
    cdef readonly double magnitude
    cdef StoredPoints stored
    cdef const StoredRows* rows
    cdef object distance
    cdef DistanceView metric


cdef struct QueryBlock:
    # The queries that a worker has in hand, which it numbers from 0, and its slice of the points.
    int worker
    Py_ssize_t first, n, slice, begin, end
    bint screening
    Py_ssize_t n_wasted  # evaluations that a tighter screen would have spared
    Codes codes
    # If the screen has axes: the queries' short codes, and their own by row. A chunk is `leading`
    # while those are in use, and `n_refined` counts its pairs that the short codes have left.
    Codes short_codes, row_codes
    bint leading
    Py_ssize_t n_refined
    Codes swept  # the points' codes in panels, for the chunk in hand, unless it is leading
    float* bounds  # of each query, in the screen's units
    Gauge* gauges  # of each query, if the screen is of products
    double* floors  # of each query's float32 keys, if the rows have gaps
    float* scratch
    void* decoded  # scratch for `stored_distances`
    void* unpacked  # and for `stored_points`
    void* rows
    void* panels
    BitQuery* bit_queries  # if the rows are sifted
    Slices* slices  # or NULL, if they are sifted whole
    Sweep sweep
    int64_t[MAX_SURVIVORS] points
    double[MAX_SURVIVORS] distances


cdef class Scan(Job):
    cdef DistanceView metric
    cdef ScanPoints scanned
    cdef const StoredRows* stored
    cdef Matrix data, queries  # with NULL for their data, if they must be decoded from `stored`
    cdef const Frame* frame
    cdef const Codes* codes  # NULL without a screen
    cdef const Codes* short_codes  # NULL unless it has axes
    cdef const uint64_t* allowed
    cdef bint single, tiled, later_only, products, sifted
    cdef QueryBlock** blocks
    cdef int n_workers
    cdef Py_ssize_t block_size, slice_size, chunk, panel_points
    cdef readonly Py_ssize_t n_slices
    cdef readonly bint left_screen  # whether any block did
    cdef double pair_cost, evaluation_cost
    cdef double most_refined  # the share of pairs beyond which short codes save nothing

    cdef int bind(self, ScanPoints table, cnp.ndarray queries, cnp.ndarray allowed, bint screened,
                  Team team) except -1
    cdef int plan(self, Py_ssize_t most_queries, Py_ssize_t least_points) except -1
    cdef int run(self, Team team) except -1
    cdef void screen_tile(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first,
                          Py_ssize_t stop) noexcept nogil
    cdef void choose_codes(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first,
                           Py_ssize_t stop) noexcept nogil
    cdef void compare_directly(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first,
                               Py_ssize_t stop) noexcept nogil
    cdef void compare_pairs(self, QueryBlock* block, Py_ssize_t tile, Py_ssize_t first,
                            Py_ssize_t stop) noexcept nogil
    cdef void compare_bits(self, QueryBlock* block, Py_ssize_t first,
                           Py_ssize_t stop) noexcept nogil
    cdef bint estimates_suffice(self, QueryBlock* block) noexcept nogil
    cdef double direct_floor(self, const Matrix* queries, Py_ssize_t i) noexcept nogil
    cdef Matrix query_points(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil
    cdef void start(self, QueryBlock* block, Py_ssize_t task) noexcept nogil

    cdef void begin(self, QueryBlock* block) noexcept nogil
    cdef double limit(self, QueryBlock* block, Py_ssize_t i) noexcept nogil
    cdef void look_ahead(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil
    cdef void take_screened(self, QueryBlock* block, Py_ssize_t tile) noexcept nogil
    cdef void take(self, QueryBlock* block, Py_ssize_t i, Py_ssize_t n) noexcept nogil
    cdef void leave_screen(self, QueryBlock* block) noexcept nogil
    cdef void end(self, QueryBlock* block) noexcept nogil


cdef inline float screen_bound(const DistanceView* metric, const Frame* frame,
                               double distance) noexcept nogil:
    """Return a reported distance as a bound in the screen's units, rounded up."""
    return <float>(sqrt(outer_key(metric, distance)) * frame.unit * (1 + 1e-6))
