cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t

from nnkit._core.kdtree.build cimport Node, Tree, TreeView
from nnkit._core.kdtree.walk cimport Walk, lane_query
from nnkit._core.metric.distance cimport Distance, DistanceView, keyed_distance
from nnkit._core.runtime.shares cimport Share
from nnkit._core.runtime.team cimport Job, Team, tiles
from nnkit._core.runtime.tiles cimport PACKET, Matrix


cdef struct Lane:
    # A query in a packet, and its list of points.
    int64_t row  # of the output, and the query's own row if it is an indexed point
    double* keys
    int64_t* slots
    Py_ssize_t n, settled, tighten_at


cdef struct Worker:
    Walk walk
    Lane[PACKET] lanes
    double* scratch  # as long as a lane's list
    Py_ssize_t next_query, stop_query  # of the run that it is working on
    int index


cdef class TreeSearch(Job):
    cdef TreeView tree
    cdef DistanceView metric
    cdef Matrix queries
    cdef const int64_t* query_rows  # NULL unless the queries are indexed points
    cdef const int64_t* order  # NULL for the order given
    cdef readonly bint is_reordered
    cdef const uint8_t* allowed  # by row; NULL for all
    cdef Worker** workers
    cdef Share* shares  # of the runs of queries, among `n_sharing` workers
    cdef int n_workers, n_sharing, n_lanes, most_lanes
    cdef double query_nanoseconds
    cdef Py_ssize_t task_queries, point_cost, query_cost

    cdef int prepare(self, Tree tree, Distance distance, cnp.ndarray queries,
                     cnp.ndarray query_rows, cnp.ndarray allowed, Py_ssize_t k,
                     Py_ssize_t capacity, Team team) except -1
    cdef int prepare_own(self, Tree tree, Distance distance, Py_ssize_t k, Py_ssize_t capacity,
                         Team team) except -1
    cdef void share_out(self, int n_workers) noexcept
    cdef int order_queries(self, Team team) except -1
    cdef int run(self, Team team) except -1
    cdef int run_listed(self, const int64_t* slots, Py_ssize_t n, Team team) except -1
    cdef int run_on(self, int n_workers, Team team) except -1
    cdef void load(self, Worker* worker) noexcept nogil

    cdef void begin(self, Worker* worker) noexcept nogil
    cdef Py_ssize_t visit(self, Worker* worker, const Node* node, uint32_t lanes) noexcept nogil
    cdef void end(self, Worker* worker) noexcept nogil


cdef inline Py_ssize_t scan(const DistanceView* metric, Worker* worker, int lane, Py_ssize_t first,
                            Py_ssize_t n, Py_ssize_t at) noexcept nogil:
    """Put the slots that are within a lane's bound in its list from `at`; return how many."""
    return tiles.scan_leaf(&metric.norm, lane_query(&worker.walk, lane), &worker.walk.tree.points,
                           first, n, worker.walk.packet.bounds[lane],
                           worker.lanes[lane].keys + at, worker.lanes[lane].slots + at)


cdef inline double slot_distance(const DistanceView* metric, const Walk* walk, int lane, double key,
                                 int64_t slot) noexcept nogil:
    """Return the canonical distance to a slot that a scan gave this key."""
    return keyed_distance(metric, key, &walk.queries, lane, &walk.tree.points, slot)
