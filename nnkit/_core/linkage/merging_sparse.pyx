"""Ward, centroid and median linkage of sparse rows, whose centres stay sparse.

A union's centre has no more entries than its parts had, so memory never grows. Posting lists are
built only now and then. A product with a later centre is the same blend of its parts' products as
the centre is of theirs, so a search replays a log of the merges since. Costs are as
`CentreClusters` defines them.

Short rows are the nearest of many others, so most searches are repeats. Under Ward's linkage no
union costs less than its cheaper part did, so a repeat need only look at the last one's runners-up.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libc.string cimport memset

from nnkit._core.linkage.merging cimport CentreClusters, is_better
from nnkit._core.metric.distance cimport squared_euclidean
from nnkit._core.runtime.team cimport Arena, Job, Team
from nnkit._core.runtime.tiles cimport SQUARED_GAP
from nnkit._core.sparse.postings cimport Lists, Segment, list_of
from nnkit._core.sparse.rows cimport CsrRows, SparseRow, merged_key, row_of, size_of

# The share of the listed centres that must remain, before they are listed again.
cdef double LEAST_LIVE = 0.85
# What the rounding of centres may take off a cost, as a factor.
cdef double ROUNDED = 1 - 1e-9

cdef enum:
    N_KEPT = 12
    # A worker needs 12 bytes a slot. Beyond the first few workers, they share this many slots.
    LEAST_WORKERS = 8
    SCRATCH_SLOTS = 1 << 22


cdef struct Runners:  # a cluster's cheapest others, by ascending lower bounds on their costs
    double[N_KEPT + 1] lowers  # the last bounds all the rest, and is -infinity if nothing is known
    int32_t[N_KEPT + 1] clusters


cdef inline void enter(Runners* runners, double lower, int32_t cluster) noexcept nogil:
    cdef Py_ssize_t at = N_KEPT
    while at and lower < runners.lowers[at - 1]:
        runners.lowers[at], runners.clusters[at] = runners.lowers[at - 1], runners.clusters[at - 1]
        at -= 1
    runners.lowers[at], runners.clusters[at] = lower, cluster


cdef struct Blend:
    int32_t kept, gone
    double share  # of `gone` in the union


@cython.final
cdef class CheapestSparse(Job):
    """The centres that were live at some time, by slot. A task is one cluster's search."""

    cdef Segment segment
    cdef list owners  # of each centre's memory
    cdef SparseRow* centres
    cdef Blend* log
    cdef Py_ssize_t n_logged
    cdef const int64_t* listed
    cdef int64_t[::1] clusters, slots, nearest
    cdef double[::1] lightness, gaps
    cdef double[::1] errors  # what a centre adds to the error of a key
    cdef double[::1] floors  # its squared length less that, or infinity once it is gone
    cdef double[:, ::1] dots
    cdef int32_t[:, ::1] doubtful
    cdef Runners* runners  # of each cluster, or NULL if they are of no use
    cdef const int64_t[::1] heirs  # the cluster that took each one in, or itself

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef int64_t a = self.listed[task]
        cdef Runners unkept
        if self.runners == NULL:
            self.scan(worker, a, &unkept)
        elif not self.recall(a):
            self.scan(worker, a, self.runners + a)
        return False

    cdef void offer(self, int64_t a, int64_t b) noexcept nogil:
        cdef int64_t i = self.slots[a], j = self.slots[b]
        cdef double cost = merged_key(SQUARED_GAP, self.centres[i], self.centres[j], 1)
        cost /= self.lightness[i] + self.lightness[j]
        if is_better(cost, b, self.gaps[a], self.nearest[a], a):
            self.gaps[a], self.nearest[a] = cost, b

    cdef bint recall(self, int64_t a) noexcept nogil:
        """Try what has become of a cluster's runners-up, and return whether that is enough."""
        cdef Runners* runners = self.runners + a
        cdef Py_ssize_t s, earlier
        cdef int64_t b
        self.gaps[a], self.nearest[a] = INFINITY, a
        for s in range(N_KEPT if runners.lowers[N_KEPT] > 0 else 0):
            if runners.lowers[s] == INFINITY or ROUNDED * runners.lowers[s] > self.gaps[a]:
                break
            b = runners.clusters[s]
            while self.heirs[b] != b:
                b = self.heirs[b]
            runners.clusters[s], earlier = b, 0
            while runners.clusters[earlier] != b:
                earlier += 1
            if earlier == s:
                self.offer(a, b)
        return self.gaps[a] < ROUNDED * runners.lowers[N_KEPT]

    cdef void scan(self, int worker, int64_t a, Runners* runners) noexcept nogil:
        cdef double* dots = &self.dots[worker, 0]
        cdef const double* floors = &self.floors[0]
        cdef const double* lightness = &self.lightness[0]
        cdef int32_t* doubtful = &self.doubtful[worker, 0]
        cdef Py_ssize_t s, j, n_doubtful = 0, slot = self.slots[a]
        cdef double light = lightness[slot], floor = floors[slot] - DBL_MIN
        cdef double key, both, upper = INFINITY, limit = INFINITY, reach = INFINITY
        self.multiply(self.centres[slot], dots)
        for s in range(N_KEPT + 1):
            runners.lowers[s] = INFINITY
        for j in range(self.floors.shape[0]):
            if not (floors[j] - 2 * dots[j] - limit * lightness[j] <= reach and j != slot):
                continue
            key, both = floor + floors[j] - 2 * dots[j], light + lightness[j]
            upper = min(upper, (key + 2 * (self.errors[slot] + self.errors[j] + DBL_MIN)) / both)
            dots[j] = key / both  # from here on, a lower bound on the cost
            doubtful[n_doubtful], n_doubtful = j, n_doubtful + (dots[j] <= upper)
            if dots[j] < runners.lowers[N_KEPT]:
                enter(runners, dots[j], self.clusters[j])
            limit = upper if self.runners == NULL else max(upper, runners.lowers[N_KEPT])
            reach = limit * light - floor
        self.gaps[a], self.nearest[a] = INFINITY, a
        for s in range(n_doubtful):
            if dots[doubtful[s]] <= upper:
                self.offer(a, self.clusters[doubtful[s]])

    cdef void multiply(self, SparseRow centre, double* dots) noexcept nogil:
        """Write a centre's product with the one in each slot."""
        cdef const Lists* lists = &self.segment.lists
        cdef const int32_t* points = lists.points.columns
        cdef const double* values = <const double*>lists.points.values
        cdef int64_t s, at, first, stop
        cdef double weight
        cdef Blend blend
        memset(dots, 0, self.floors.shape[0] * sizeof(double))
        for s in range(centre.n):
            first, stop = list_of(lists, centre.columns[s])
            weight = centre.values[s]
            for at in range(first, stop):
                dots[points[at]] += weight * values[at]
        for s in range(self.n_logged):
            blend = self.log[s]
            dots[blend.kept] += blend.share * (dots[blend.gone] - dots[blend.kept])

    cdef int unite(self, Blend blend) except -1:
        """Put a union's centre in the slot that is kept."""
        cdef SparseRow a = self.centres[blend.kept], b = self.centres[blend.gone]
        cdef Arena owner = Arena.__new__(Arena)
        cdef double* values = <double*>owner.allocate(12 * (a.n + b.n))
        cdef int32_t* columns = <int32_t*>(values + a.n + b.n)
        cdef Py_ssize_t s = 0, t = 0, n = 0
        cdef int64_t left, right
        cdef double x, y
        while s < a.n or t < b.n:
            left = a.columns[s] if s < a.n else INT64_MAX
            right = b.columns[t] if t < b.n else INT64_MAX
            x, y = a.values[s] if left <= right else 0, b.values[t] if right <= left else 0
            columns[n], values[n] = min(left, right), x + blend.share * (y - x)
            s, t, n = s + (left <= right), t + (right <= left), n + 1
        self.centres[blend.kept] = SparseRow(columns, values, n)
        self.owners[blend.kept], self.owners[blend.gone] = owner, None
        self.errors[blend.kept] += blend.share * (self.errors[blend.gone] - self.errors[blend.kept])
        self.floors[blend.kept] = (size_of(SQUARED_GAP, self.centres[blend.kept])
                                   - self.errors[blend.kept])
        self.floors[blend.gone], self.clusters[blend.gone] = INFINITY, -1
        self.log[self.n_logged] = blend
        self.n_logged += 1
        return 0

    cdef CsrRows gathered(self, const int64_t[::1] slots, Py_ssize_t d):
        cdef Py_ssize_t i, s, n = len(slots)
        cdef int64_t[::1] offsets = np.zeros(n + 1, np.int64)
        for i in range(n):
            offsets[i + 1] = offsets[i] + self.centres[slots[i]].n
        cdef int32_t[::1] columns = np.empty(offsets[n], np.int32)
        cdef double[::1] values = np.empty(offsets[n]), squares = np.empty(n)
        cdef SparseRow centre
        for i in range(n):
            centre = self.centres[slots[i]]
            squares[i] = size_of(SQUARED_GAP, centre)
            for s in range(centre.n):
                columns[offsets[i] + s] = centre.columns[s]
                values[offsets[i] + s] = centre.values[s]
        cdef CsrRows rows = CsrRows.__new__(CsrRows)
        rows.adopt((offsets.base, columns.base, values.base), squares.base, n, d)
        return rows


@cython.final
cdef class SparseClusters(CentreClusters):
    """Clusters of (n, d) CSR centres and (n,) `sizes`. No coordinate exceeds 1 in magnitude."""

    cdef CheapestSparse table
    cdef Py_ssize_t d, n_entries
    cdef Runners* runners
    cdef int64_t[::1] heirs

    def __init__(self, points, sizes, str method, Team team):
        super().__init__(sizes, method, team)
        self.d, self.heirs = points.shape[1], np.arange(self.n, dtype=np.int64)
        if self.ward:
            self.runners = <Runners*>self.allocate(self.n * sizeof(Runners))
            for a in range(self.n):
                self.runners[a].lowers[N_KEPT] = -INFINITY
        self.adopt(CsrRows(points), np.arange(self.n, dtype=np.int64))

    cdef int adopt(self, CsrRows rows, clusters) except -1:
        cdef CheapestSparse table = CheapestSparse()
        cdef Py_ssize_t slot, n = rows.csr.n
        # Each blend rounds a centre and its product a few times, and there are fewer than n.
        cdef double slack = squared_euclidean(self.d + 2 * n).metric.slack
        table.segment = Segment(rows, 0, self.team)
        table.owners, table.clusters = [rows] * n, clusters
        table.centres = <SparseRow*>table.allocate(n * sizeof(SparseRow))
        table.log = <Blend*>table.allocate(n * sizeof(Blend))
        table.errors = errors = slack * rows.sizes
        table.floors, table.lightness = rows.sizes - errors, np.empty(n)
        table.dots = np.empty((min(self.team.size(), LEAST_WORKERS + SCRATCH_SLOTS // n), n))
        table.doubtful = np.empty((len(table.dots), n), np.int32)
        table.slots, table.nearest, table.gaps = self.slots, self.nearest, self.gaps
        table.runners, table.heirs = self.runners, self.heirs
        for slot in range(n):
            self.slots[table.clusters[slot]] = slot
            table.centres[slot] = row_of(&rows.csr, slot)
            table.lightness[slot] = self.lightness_of(self.sizes[table.clusters[slot]])
        self.table, self.n_entries = table, rows.csr.offsets[n]
        return 0

    cdef int search(self, const int64_t* clusters, Py_ssize_t n) except -1:
        cdef Py_ssize_t n_live = self.n - self.n_merged
        if n_live < LEAST_LIVE * len(self.table.clusters):
            slots = np.flatnonzero(np.asarray(self.table.clusters) >= 0)
            self.adopt(self.table.gathered(slots, self.d), np.take(self.table.clusters, slots))
        self.table.listed = clusters
        # A search passes over the centres, and over the lists of its own centre's columns.
        cdef int n_workers = self.team.workers(n * (2.0 * n_live + 0.25 * self.n_entries))
        return self.team.run(self.table, n, min(n_workers, len(self.table.dots)))

    cdef int absorb(self, int64_t a, int64_t b) except -1:
        cdef double size = self.sizes[a]
        self.heirs[b] = a
        if self.ward:
            self.runners[a].lowers[N_KEPT] = -INFINITY
        self.table.lightness[self.slots[a]] = self.lightness_of(size)
        return self.table.unite(
            Blend(self.slots[a], self.slots[b], 0.5 if self.median else self.sizes[b] / size)
        )
