"""The k nearest points so far, for each of a set of queries that the screen feeds.

Evaluating a survivor means fetching its row from memory, and most survivors are overtaken later.
So they wait in a shortlist with their estimates. The k-th smallest upper bound among them limits
the search, and only those whose lower bound is still within it at the end are evaluated. What is
evaluated goes into a heap, in the query's row of the output.
"""

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t, uint32_t
from libc.string cimport memmove

from nnkit._core.brute.scan cimport screen_bound
from nnkit._core.brute.screen cimport Gauge, product_bound
from nnkit._core.metric.distance cimport DistanceView
from nnkit._core.metric.stored cimport stored_distances
from nnkit._core.runtime.order cimport precedes, sift_down, sort_hits
from nnkit._core.runtime.team cimport tiles
from nnkit._core.runtime.tiles cimport (
    MAX_TILE_ROWS, MINUS_PRODUCT, PRIME_GROUPS, VECTOR_PAD, Codes, Frame, Matrix, StoredRows, Sweep,
)


cdef struct Candidate:
    float estimate
    uint32_t point


cdef struct Tally:
    uint32_t n_waiting, prune_at, n_vacant


cdef struct Shortlists:
    # One thread's access to the lists. Query i is row `first + i` of `queries`.
    const DistanceView* metric
    const Frame* frame
    const Gauge* gauges  # of each query, if the screen is of products
    const StoredRows* rows
    void* decoded  # scratch for `stored_distances`
    const Matrix* queries
    Py_ssize_t first, k, capacity, heap_step
    bint skip_own
    double* distances
    int64_t* ids
    Tally* tallies
    Candidate* candidates
    float* bounds
    const float* query_errors
    const float* point_errors
    double* keys  # scratch, like `points`: `capacity` long, padded
    int64_t* points
    Py_ssize_t n_settled_early


cdef inline Py_ssize_t shortlist_capacity(Py_ssize_t k) noexcept nogil:
    # Two to four times k survive on typical data; a full list must be evaluated early.
    return 3 * k + 52


cdef inline void clear(Shortlists* lists, Py_ssize_t i, double max_distance) noexcept nogil:
    # Until the heap is full, its top is this stand-in, which any qualifying point precedes.
    lists.distances[i * lists.heap_step] = max_distance
    lists.ids[i * lists.heap_step] = INT64_MAX
    lists.tallies[i] = Tally(0, lists.k + 8, lists.k)


cdef inline double kth_distance(const Shortlists* lists, Py_ssize_t i) noexcept nogil:
    return lists.distances[i * lists.heap_step]


cdef inline float kth_bound(const Shortlists* lists, Py_ssize_t i) noexcept nogil:
    if lists.metric.norm.kind == MINUS_PRODUCT:
        return product_bound(lists.gauges + i, kth_distance(lists, i))
    return screen_bound(lists.metric, lists.frame, kth_distance(lists, i))


cdef inline void evaluate(Shortlists* lists, Py_ssize_t i, const int64_t* points, Py_ssize_t n,
                          double* scratch) noexcept nogil:
    cdef double* distances = lists.distances + i * lists.heap_step
    cdef int64_t* ids = lists.ids + i * lists.heap_step
    cdef int64_t own = lists.first + i if lists.skip_own else -1
    cdef Tally* tally = lists.tallies + i
    cdef Py_ssize_t s
    stored_distances(lists.rows, lists.metric, lists.queries, lists.first + i, points, n, scratch,
                     lists.decoded)
    for s in range(n):
        if precedes(scratch[s], points[s], distances[0], ids[0]) and points[s] != own:
            tally.n_vacant -= tally.n_vacant > 0  # the heap fills from the bottom up
            sift_down(distances, ids, lists.k, tally.n_vacant, scratch[s], points[s])


cdef inline void settle(Shortlists* lists, Py_ssize_t i) noexcept nogil:
    """Evaluate and empty a shortlist: the k likeliest first, since they rule out many others."""
    cdef const Candidate* candidates = lists.candidates + i * lists.capacity
    cdef Py_ssize_t s, n, n_waiting = lists.tallies[i].n_waiting
    cdef double likely, reach
    cdef bint second
    if n_waiting == 0:
        return
    for s in range(n_waiting):
        lists.keys[s] = candidates[s].estimate
    likely = tiles.kth_smallest(lists.keys, n_waiting, min(lists.k, n_waiting), lists.keys)
    for second in range(2):
        n, reach = 0, <double>lists.bounds[i] + lists.query_errors[i]
        for s in range(n_waiting):
            lists.points[n] = candidates[s].point
            n += (((candidates[s].estimate > likely) == second)
                  & (candidates[s].estimate <= reach + lists.point_errors[candidates[s].point]))
        evaluate(lists, i, lists.points, n, lists.keys)
        lists.bounds[i] = min(lists.bounds[i], kth_bound(lists, i))
    lists.tallies[i].n_waiting = 0


cdef inline void prune(Shortlists* lists, Py_ssize_t i) noexcept nogil:
    """Lower the bound of a list with k or more waiting, and drop those beyond it."""
    cdef Candidate* candidates = lists.candidates + i * lists.capacity
    cdef Tally* tally = lists.tallies + i
    cdef const float* errors = lists.point_errors
    cdef double* uppers = lists.keys
    cdef Py_ssize_t s, n = tally.n_waiting, kept = 0
    cdef Candidate candidate
    for s in range(n):
        uppers[s] = candidates[s].estimate + errors[candidates[s].point]
    cdef double kth = tiles.kth_smallest(uppers, n, lists.k, uppers)
    lists.bounds[i] = min(lists.bounds[i], <float>(kth + lists.query_errors[i]))

    cdef float reach = lists.bounds[i] + lists.query_errors[i]
    for s in range(n):
        candidate = candidates[s]
        candidates[kept] = candidate
        kept += candidate.estimate <= reach + errors[candidate.point]
    tally.n_waiting = kept
    if 8 * kept > 7 * lists.capacity:
        lists.n_settled_early += kept
        settle(lists, i)
    # Pruning more often keeps the bound fresher, but each time costs the list's length.
    tally.prune_at = min(max(tally.n_waiting, lists.k) + 12 + (tally.n_waiting + lists.k) // 4,
                         lists.capacity)


cdef inline void prime(Shortlists* lists, const Py_ssize_t* queries, const Codes* tile,
                       Py_ssize_t first_query, const Codes* points, Sweep* sweep) noexcept nogil:
    """Give a tile of empty lists their first bounds, from whole panels of the sweep's range.

    The points are split into groups. Each group's least upper bound covers one of its points, so
    the k-th smallest of those bounds covers k points. That is nearly as tight as the k-th upper
    bound of all, and no survivor has to be listed.
    """
    cdef double[MAX_TILE_ROWS * PRIME_GROUPS + VECTOR_PAD] uppers
    cdef Py_ssize_t r, i, k = lists.k + lists.skip_own
    cdef double* own
    if 4 * k > 3 * PRIME_GROUPS:
        return
    if lists.metric.norm.kind == MINUS_PRODUCT:
        tiles.product_uppers(tile, first_query, points, sweep, uppers)
    else:
        tiles.screen_uppers(tile, first_query, points, sweep, uppers)
    for r in range(sweep.n_rows):
        i, own = queries[r], uppers + r * PRIME_GROUPS
        lists.bounds[i] = min(lists.bounds[i], <float>(
            tiles.kth_smallest(own, PRIME_GROUPS, k, own) + lists.query_errors[i]
        ))
        lists.tallies[i].prune_at = min(2 * k + 16, lists.capacity)


cdef inline void offer(Shortlists* lists, Py_ssize_t i, int64_t point,
                       float estimate) noexcept nogil:
    """Add a survivor of the screen, unless the query's bound has since passed it."""
    cdef Tally* tally = lists.tallies + i
    lists.candidates[i * lists.capacity + tally.n_waiting] = Candidate(estimate, point)
    tally.n_waiting += (
        (estimate <= lists.bounds[i] + lists.query_errors[i] + lists.point_errors[point])
        & (not lists.skip_own or point != lists.first + i)
    )
    if tally.n_waiting >= tally.prune_at:
        prune(lists, i)


cdef inline void finish_row(double* distances, int64_t* ids, Py_ssize_t n,
                            Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t i
    sort_hits(distances, ids, n)
    for i in range(n, k):
        distances[i], ids[i] = INFINITY, -1


cdef inline void finish(Shortlists* lists, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t i, vacant
    cdef double* distances
    cdef int64_t* ids
    for i in range(first, stop):
        settle(lists, i)
        distances, ids = lists.distances + i * lists.heap_step, lists.ids + i * lists.heap_step
        vacant = lists.tallies[i].n_vacant
        if vacant:
            memmove(distances, distances + vacant, (lists.k - vacant) * sizeof(double))
            memmove(ids, ids + vacant, (lists.k - vacant) * sizeof(int64_t))
        finish_row(distances, ids, lists.k - vacant, lists.k)
