"""The loop that every search of a KD-tree shares.

Queries are put in the order of their home leaves. Runs of them then walk as packets, and each
packet finds in cache the nodes that the last one used. From one search or update to the next, a
thread keeps to the same part of the tree.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport exp2, log2
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from nnkit._core.kdtree.build cimport DESCENTS, Node, Tree, TreeView, descend
from nnkit._core.kdtree.walk cimport board, next_node, prepare_walk, start_walk, walk_bytes
from nnkit._core.metric.distance cimport Distance
from nnkit._core.runtime.grouping cimport Grouping
from nnkit._core.runtime.matrix cimport address
from nnkit._core.runtime.shares cimport Share, divide, take_item
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, prefetch, round_up
from nnkit._core.runtime.tiles cimport MINKOWSKI, PACKET, VECTOR_PAD, Matrix

cnp.import_array()

cdef enum:
    # Queries in a task, at most: enough that they share their leaves.
    TASK_QUERIES = 1024
    # The work in a step, in values read: a few milliseconds.
    STEP_VALUES = 1 << 23
    # The entries in all the lists of a packet, at most, so that they stay in cache.
    PACKET_ENTRIES = 1 << 15
    # Fewer queries than this are not worth ordering.
    ORDERED_QUERIES = 128


@cython.final
cdef class Homes(Grouping):
    """A query's key is the number of points left of its leaf, less some low bits."""

    cdef TreeView tree
    cdef Matrix queries
    cdef int low_bits

    cdef void find_keys(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef int64_t[DESCENTS] leaves, places
        cdef Py_ssize_t i, n
        while first < stop:
            n = min(stop - first, DESCENTS)
            memset(places, 0, sizeof(places))
            descend(&self.tree, &self.queries, first, n, leaves, places)
            for i in range(n):
                self.keys[first + i] = places[i] >> self.low_bits
            first += n


cdef class TreeSearch(Job):
    """A task is a run of queries. Subclasses say what each lane does with the nodes it reaches."""

    cdef int prepare(self, Tree tree, Distance distance, cnp.ndarray queries,
                     cnp.ndarray query_rows, cnp.ndarray allowed, Py_ssize_t k,
                     Py_ssize_t capacity, Team team) except -1:
        """Get ready to find about k points for each query, in lists of this capacity."""
        if not distance.has_tree_bounds:
            raise SystemError("A tree has no bounds for this distance.")
        self.hold(&self.tree, tree)
        self.tree, self.metric = tree.view, distance.metric
        self.hold_matrix(&self.queries, queries)
        self.hold_array(&self.allowed, allowed)
        cdef Py_ssize_t m = self.queries.n, d = self.queries.d
        self.point_cost = (d + 8) * (16 if self.metric.norm.kind == MINKOWSKI else 1)
        self.query_cost = k * (200 + self.point_cost)
        self.query_nanoseconds = 20.0 * k + min(0.1 * self.point_cost * self.tree.points.n,
                                                100 * exp2(0.5 * min(d, 64)))
        self.n_workers = 1 if m == 1 else team.workers(m * self.query_nanoseconds)
        self.most_lanes = clamp(PACKET_ENTRIES // capacity, 1, PACKET)
        self.share_out(self.n_workers)
        self.most_lanes = self.n_lanes

        self.workers = <Worker**>self.allocate(self.n_workers * sizeof(Worker*))
        self.shares = <Share*>self.allocate(self.n_workers * sizeof(Share))
        cdef Py_ssize_t head = round_up(sizeof(Worker), 64)
        cdef Worker* worker
        cdef int i, lane
        capacity = round_up(capacity + VECTOR_PAD, 16) + 8  # lists start in different cache sets
        for i in range(self.n_workers):
            worker = self.workers[i] = <Worker*>self.allocate(
                head + walk_bytes(d) + (2 * self.n_lanes + 1) * capacity * sizeof(double)
            )
            prepare_walk(&worker.walk, &self.tree, &self.metric.norm, <char*>worker + head)
            worker.index, worker.scratch = i, <double*>(<char*>worker + head + walk_bytes(d))
            for lane in range(self.n_lanes):
                worker.lanes[lane].keys = worker.scratch + (1 + lane) * capacity
                worker.lanes[lane].slots = (<int64_t*>worker.lanes[lane].keys
                                            + self.n_lanes * capacity)

        if query_rows is not None:  # such queries are in the tree's order already
            self.hold_array(&self.query_rows, query_rows)
        elif m >= ORDERED_QUERIES:
            self.order_queries(team)
        return 0

    cdef int prepare_own(self, Tree tree, Distance distance, Py_ssize_t k, Py_ssize_t capacity,
                         Team team) except -1:
        """Get ready to search for the points of a new tree. A lane's `row` is then a slot."""
        self.prepare(tree, distance, tree.points, tree.rows, None, k, capacity, team)
        self.query_rows = NULL
        return 0

    cdef void share_out(self, int n_workers) noexcept:
        cdef Py_ssize_t m = self.queries.n, n_tasks = max(MANY_TASKS, 8 * n_workers)
        self.n_lanes = min(self.most_lanes, ceil_div(m, n_workers))
        self.task_queries = self.n_lanes * clamp(m // (n_tasks * self.n_lanes), 1,
                                                 TASK_QUERIES // PACKET)

    cdef int order_queries(self, Team team) except -1:
        """Sort the queries by the leading bits of their homes."""
        cdef Py_ssize_t m = self.queries.n, n = self.tree.nodes[0].count
        cdef int64_t* order = <int64_t*>self.allocate(m * sizeof(int64_t))
        cdef Homes job = Homes.__new__(Homes)
        job.tree, job.queries, job.low_bits = self.tree, self.queries, 4
        while n >> job.low_bits > min(m, 1 << 16):
            job.low_bits += 1
        job.group(m, (n >> job.low_bits) + 1, 3 * log2(n / 32.0 + 1), order, team)
        self.order, self.is_reordered = order, True
        return 0

    cdef int run(self, Team team) except -1:
        return self.run_on(self.n_workers, team)

    cdef int run_listed(self, const int64_t* slots, Py_ssize_t n, Team team) except -1:
        """After `prepare_own`, search for only these n > 0 slots."""
        cdef int n_workers = min(team.workers(n * self.query_nanoseconds), self.n_workers)
        self.order, self.queries.n = slots, n
        self.share_out(n_workers)
        return self.run_on(n_workers, team)

    cdef int run_on(self, int n_workers, Team team) except -1:
        cdef Py_ssize_t n_runs = ceil_div(self.queries.n, self.task_queries)
        self.n_sharing = n_workers
        divide(self.shares, n_workers, n_runs)
        return team.run(self, n_runs, n_workers)

    cdef bint step(self, int index, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Worker* worker = self.workers[index]
        cdef Py_ssize_t work = 0
        cdef const Node* node
        cdef uint32_t lanes = 0
        if step == 0:
            worker.next_query = take_item(self.shares, self.n_sharing, index) * self.task_queries
            worker.stop_query = min(worker.next_query + self.task_queries, self.queries.n)
            self.load(worker)
        while work < STEP_VALUES:
            node = next_node(&worker.walk, &lanes)
            if node != NULL:
                work += (self.visit(worker, node, lanes) + PACKET) * self.point_cost
                continue
            self.end(worker)
            if worker.next_query == worker.stop_query:
                return False
            self.load(worker)
            work += self.n_lanes * self.query_cost
        return True

    cdef void load(self, Worker* worker) noexcept nogil:
        cdef Py_ssize_t query, first = worker.next_query, stop = worker.stop_query
        cdef int lane, n_lanes = min(self.n_lanes, stop - first)
        for lane in range(n_lanes):
            if self.order and first + lane + n_lanes < stop:
                prefetch(address(&self.queries, self.order[first + lane + n_lanes], 0))
            query = self.order[first + lane] if self.order else first + lane
            board(&worker.walk, lane, &self.queries, query)
            worker.lanes[lane].row = self.query_rows[query] if self.query_rows else query
            worker.lanes[lane].n = worker.lanes[lane].settled = 0
        worker.next_query += n_lanes
        start_walk(&worker.walk, n_lanes)
        self.begin(worker)

    cdef void begin(self, Worker* worker) noexcept nogil:
        """Set the bounds of a new packet."""

    cdef Py_ssize_t visit(self, Worker* worker, const Node* node, uint32_t lanes) noexcept nogil:
        """Take these lanes through a node, and return how many points they read."""
        return 0

    cdef void end(self, Worker* worker) noexcept nogil:
        """Finish a packet."""
