"""The centres of labelled points, and each point's distance to its own.

Sums change only for the points that move. They have twice float64's precision, so a mean does
not remember what has passed through its cluster, and a pile's mean is the pile itself.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from nnkit._core.kmeans.sums cimport Divisor, add_entry, divisor, mean_of
from nnkit._core.metric.distance cimport Distance, DistanceView, canonical_distances
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.steady cimport SteadyJob
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport VECTOR_PAD, Matrix
from nnkit._core.sparse.rows cimport Csr, CsrRows, add_unrounded

cnp.import_array()

cdef enum:
    # Rows are cut into chunks of about this many values, within these numbers of rows.
    CHUNK_VALUES = 1 << 20
    LEAST_CHUNK_ROWS = 256
    MOST_CHUNK_ROWS = 4096
    # The chunks whose moves one step may add.
    STEP_CHUNKS = 16
    # Few clusters are summed in slabs, to make many tasks, if each then has this many rows.
    SLAB_ROWS = 256
    MOVE_RUN = 256
    # Columns whose medians are gathered together, from the same cache lines.
    MEDIAN_COLUMNS = 8
    # The medians' scratch stays within this and the size of the data, on any number of threads.
    MEDIAN_BYTES = 1 << 25


@cython.final
cdef class Means(SteadyJob):
    """The weighted means of k clusters of (n, d) points, C-contiguous or as `CsrRows`.

    `weights` is (n,) or None. First each chunk of rows sorts its moves by cluster. Then a task
    takes one cluster's moves in one slab of chunks, in order of row. Chunks and slabs follow from
    the shape alone, so the sums do not depend on the threads.
    """

    cdef Matrix data
    cdef Csr sparse
    cdef const double* weights
    cdef const int64_t* labels
    cdef int64_t* counted
    cdef uint32_t* moved
    cdef uint32_t* moves  # for each chunk: twice a row's place in it, plus 1 if the row is leaving
    cdef uint32_t[:, ::1] starts  # of each cluster's moves in each chunk; then the rows that moved
    cdef double[:, :, ::1] sums  # d high parts and d low parts, and the weight's two, and a count
    cdef Py_ssize_t k, chunk_rows, n_chunks, row_values
    cdef bint is_first, is_sorting
    cdef Team team
    cdef int most_workers

    def __init__(self, points, weights, Py_ssize_t k, Team team):
        self.k, self.team = k, team
        self.hold_array(&self.weights, None if weights is None else np.ascontiguousarray(weights))
        if isinstance(points, CsrRows):
            self.hold(&self.sparse, points)
            self.sparse = (<CsrRows>points).csr
            self.data.n, self.data.d = self.sparse.n, self.sparse.d
            self.row_values = 16 * ceil_div(self.sparse.offsets[self.sparse.n], self.sparse.n + 1)
        else:
            self.hold_matrix(&self.data, points)
            self.row_values = self.data.d
        self.row_values += 16
        cdef Py_ssize_t n = self.data.n
        self.chunk_rows = max(k, clamp(min(CHUNK_VALUES // self.row_values, n // MANY_TASKS),
                                       LEAST_CHUNK_ROWS, MOST_CHUNK_ROWS))
        self.n_chunks = ceil_div(n, self.chunk_rows)
        # Sparse rows may have far fewer values than their sums do.
        cdef Py_ssize_t n_slabs = clamp(
            n * min(self.row_values, self.data.d) // (SLAB_ROWS * k * max(self.data.d, 1)), 1,
            min(MANY_TASKS // k, self.n_chunks)
        )
        self.counted = <int64_t*>self.allocate(n * sizeof(int64_t))
        self.moved = <uint32_t*>self.allocate(n * sizeof(uint32_t))
        self.moves = <uint32_t*>self.allocate(2 * n * sizeof(uint32_t))
        self.starts = np.empty((self.n_chunks, round_up(k + 3, 16)), np.uint32)
        self.sums = np.zeros((n_slabs, k, round_up(2 * self.data.d + 3, 16)))
        self.most_workers = team.workers(self.cost_of(n))

    cdef inline double cost_of(self, Py_ssize_t n_moved) noexcept:
        """Return rough nanoseconds for moving so many rows."""
        return n_moved * (20 + 0.8 * self.row_values) + 3.0 * self.k * self.n_chunks

    def update(self, labels):
        """Bring the sums up to date with (n,) `labels`, and return how many labels changed."""
        return self.follow(labels, self.labels == NULL)

    def update_block(self, points, weights, counted, labels):
        """Do the same for one of several blocks of dense points, none longer than the first.

        The (m,) `counted` are that block's last labels, or all -1, and are brought up to date.
        """
        self.hold_matrix(&self.data, points)
        self.hold_array(&self.weights, weights)
        self.hold_array(&self.counted, counted)
        self.n_chunks = ceil_div(self.data.n, self.chunk_rows)
        return self.follow(labels, counted[0] < 0)

    cdef Py_ssize_t follow(self, labels, bint is_first) except -1:
        cdef Py_ssize_t chunk, n_moved = 0
        self.is_first, self.is_sorting = is_first, True
        self.hold_array(&self.labels, np.ascontiguousarray(labels, np.int64))
        self.run(self.n_chunks, 4.0 * self.data.n)
        for chunk in range(self.n_chunks):
            n_moved += self.starts[chunk, self.k + 2]
        self.is_sorting = False
        self.run(len(self.sums) * self.k, self.cost_of(n_moved))
        return n_moved

    cdef int run(self, Py_ssize_t n_tasks, double nanoseconds) except -1:
        return self.share_out(self.team, n_tasks,
                              min(self.most_workers, self.team.workers(nanoseconds)))

    cdef bint work(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        if self.is_sorting:
            self.sort_moves(task)
            return False
        cdef Py_ssize_t slab = task // self.k, n_slabs = self.sums.shape[0]
        cdef Py_ssize_t first = slab * self.n_chunks // n_slabs + step * STEP_CHUNKS
        cdef Py_ssize_t stop = (slab + 1) * self.n_chunks // n_slabs
        self.add_chunks(task % self.k, first, min(first + STEP_CHUNKS, stop),
                        &self.sums[slab, task % self.k, 0])
        return first + STEP_CHUNKS < stop

    cdef void sort_moves(self, Py_ssize_t chunk) noexcept nogil:
        """Sort by counting. Counts sit two places up, so that placing moves leaves the starts."""
        cdef Py_ssize_t i, c, first = chunk * self.chunk_rows, n_moved = 0
        cdef Py_ssize_t n = min(self.chunk_rows, self.data.n - first)
        cdef const int64_t* labels = self.labels + first
        cdef int64_t* counted = self.counted + first
        cdef uint32_t* moved = self.moved + first
        cdef uint32_t* moves = self.moves + 2 * first
        cdef uint32_t* starts = &self.starts[chunk, 0]
        cdef uint32_t* cursors = starts + 1
        cdef bint is_first = self.is_first
        memset(starts, 0, (self.k + 2) * sizeof(uint32_t))
        for i in range(n):
            moved[n_moved] = i
            n_moved += is_first or labels[i] != counted[i]
        for i in range(n_moved):
            starts[labels[moved[i]] + 2] += 1
            if not is_first:
                starts[counted[moved[i]] + 2] += 1
        for c in range(self.k):
            starts[c + 2] += starts[c + 1]
        for i in range(n_moved):
            if not is_first:
                c = counted[moved[i]]
                moves[cursors[c]], cursors[c] = 2 * moved[i] + 1, cursors[c] + 1
            c = counted[moved[i]] = labels[moved[i]]
            moves[cursors[c]], cursors[c] = 2 * moved[i], cursors[c] + 1
        starts[self.k + 2] = n_moved

    cdef void add_chunks(self, Py_ssize_t cluster, Py_ssize_t first, Py_ssize_t stop,
                         double* sums) noexcept nogil:
        cdef int64_t[MOVE_RUN] run
        cdef Py_ssize_t chunk, i, at, n = 0
        for chunk in range(first, stop):
            at = 2 * chunk * self.chunk_rows
            for i in range(self.starts[chunk, cluster], self.starts[chunk, cluster + 1]):
                run[n], n = at + self.moves[at + i], n + 1
                if n == MOVE_RUN:
                    self.add(run, n, sums)
                    n = 0
        self.add(run, n, sums)

    cdef inline void add(self, const int64_t* moves, Py_ssize_t n, double* sums) noexcept nogil:
        cdef Py_ssize_t i
        if self.data.data != NULL:
            tiles.add_moves(&self.data, self.weights, moves, n, sums)
        else:
            for i in range(n):
                self.add_sparse(moves[i] >> 1, 1 - 2 * (moves[i] & 1), sums)

    cdef inline void add_sparse(self, Py_ssize_t row, double sign, double* sums) noexcept nogil:
        cdef Py_ssize_t s, j, d = self.data.d
        cdef double weight = 1 if self.weights == NULL else self.weights[row]
        for s in range(self.sparse.offsets[row], self.sparse.offsets[row + 1]):
            j = self.sparse.columns[s]
            add_entry(self.sparse.values + s, sign * weight, sums + j, sums + d + j)
        add_unrounded(sums + 2 * d, sums + 2 * d + 1, sign * weight)
        sums[2 * d + 2] += sign * (weight > 0)
        if sums[2 * d + 2] == 0:
            memset(sums, 0, (2 * d + 2) * sizeof(double))

    def centres(self):
        """Return the (k, d) means, which are 0 for empty clusters, and the (k,) weights."""
        return means_of(self.totals(), self.team)

    def totals(self):
        """Return the (k, 2 d + 3) sums, which `add_totals` and `means_of` read. May be a view."""
        cdef Py_ssize_t slab, c, d = self.data.d
        totals = np.asarray(self.sums)[0, :, :2 * d + 3]
        if len(self.sums) == 1:
            return totals
        totals = totals.copy()
        cdef double[:, ::1] out = totals
        for slab in range(1, len(self.sums)):
            for c in range(self.k):
                add_total(&out[c, 0], &self.sums[slab, c, 0], d)
        return totals


cdef inline void add_total(double* total, const double* more, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(d):
        total[d + j] += more[d + j]
    tiles.add_row(more, d, False, 1, total, total + d)
    total[2 * d + 1] += more[2 * d + 1]
    add_unrounded(total + 2 * d, total + 2 * d + 1, more[2 * d])
    total[2 * d + 2] += more[2 * d + 2]


def add_totals(a, b):
    """Return the totals of two sets of points together. All three are (k, 2 d + 3)."""
    cdef double[:, ::1] out = np.array(a, order="C")
    cdef const double[:, ::1] more = np.ascontiguousarray(b)
    cdef Py_ssize_t c
    for c in range(out.shape[0]):
        add_total(&out[c, 0], &more[c, 0], (out.shape[1] - 3) // 2)
    return np.asarray(out)


@cython.final
cdef class Quotients(Spans):
    cdef const double[:, :] totals
    cdef double[:, ::1] means

    cdef Py_ssize_t write(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t c, j, left, right, d = self.means.shape[1]
        cdef const double* sums
        cdef double* out
        cdef Divisor by
        for c in range(first // d, ceil_div(stop, d)):
            left, right = max(first - c * d, 0), min(stop - c * d, d)
            sums, out = &self.totals[c, 0], &self.means[c, 0]
            by = divisor(sums[2 * d], sums[2 * d + 1])
            if by.weight > 0:
                for j in range(left, right):
                    out[j] = mean_of(sums[j], sums[d + j], by)
            else:
                memset(out + left, 0, (right - left) * sizeof(double))
        return 0


def means_of(totals, Team team):
    """Return (k, d) means and (k,) weights for (k, 2 d + 3) totals, whose rows are contiguous."""
    cdef Quotients job = Quotients()
    cdef Py_ssize_t c, k = len(totals), d = (totals.shape[1] - 3) // 2
    means, weights = np.empty((k, d)), np.empty(k)
    cdef double[::1] out = weights
    job.totals, job.means = totals, means
    for c in range(k):
        out[c] = job.totals[c, 2 * d] + job.totals[c, 2 * d + 1]
    job.cut(k * d, 2, team)
    job.each(<Pass>Quotients.write)
    return means, weights


@cython.final
cdef class Medians(Job):
    """A task is a few of a cluster's columns."""

    cdef Matrix data
    cdef const double[::1] weights
    cdef const int64_t[::1] order, starts, clusters
    cdef double[:, ::1] medians
    cdef double[:, :, ::1] columns
    cdef Py_ssize_t width

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, j, n_runs = ceil_div(self.data.d, self.width)
        cdef Py_ssize_t c = self.clusters[task // n_runs], first = task % n_runs * self.width
        cdef Py_ssize_t n = self.starts[c + 1] - self.starts[c]
        cdef Py_ssize_t width = min(self.width, self.data.d - first)
        cdef const int64_t* members = &self.order[self.starts[c]]
        cdef double* column
        cdef double* scratch = &self.columns[worker, width, 0]
        for i in range(n):
            for j in range(width):
                self.columns[worker, j, i] = value(&self.data, members[i], first + j)
        for j in range(width):
            column = &self.columns[worker, j, 0]
            if self.weights is None:
                self.medians[c, first + j] = 0.5 * (
                    tiles.kth_smallest(column, n, (n + 1) // 2, scratch)
                    + tiles.kth_smallest(column, n, n // 2 + 1, scratch)
                )
            else:
                self.medians[c, first + j] = self.weighted(column, members, n, <int64_t*>scratch)
        return False

    cdef double weighted(self, double* column, const int64_t* members, Py_ssize_t n,
                         int64_t* rows) noexcept nogil:
        cdef double total = 0, below = 0
        cdef Py_ssize_t i
        for i in range(n):
            rows[i] = members[i]
            total += self.weights[rows[i]]
        sort_hits(column, rows, n)
        for i in range(n - 1):
            below += self.weights[rows[i]]
            if 2 * below >= total:
                return column[i] if 2 * below > total else 0.5 * (column[i] + column[i + 1])
        return column[n - 1]


def medians(cnp.ndarray points, weights, order, starts, clusters, out, Team team):
    """Write the medians of the (m,) listed `clusters` into their rows of the (k, d) `out`.

    `points` is (n, d), `weights` is (n,) or None, `order` lists rows of `points`, and `starts` is
    (k + 1,). Cluster c is `order[starts[c]:starts[c + 1]]`.
    """
    cdef Medians job = Medians()
    cdef Py_ssize_t longest = np.diff(starts).max() + VECTOR_PAD
    job.hold_matrix(&job.data, points)
    job.weights, job.medians = weights, out
    job.order, job.starts, job.clusters = order, starts, clusters
    job.width = clamp(job.data.d * len(clusters) // MANY_TASKS, 1, min(MEDIAN_COLUMNS, job.data.d))
    cdef Py_ssize_t n_tasks = len(clusters) * ceil_div(job.data.d, job.width)
    cdef Py_ssize_t n_fitting = (MEDIAN_BYTES + points.nbytes) // (8 * (job.width + 1) * longest)
    cdef int n_workers = clamp(min(n_tasks, n_fitting), 1, team.workers(3.0 * points.size))
    job.columns = np.empty((n_workers, job.width + 1, longest))
    team.run(job, n_tasks, n_workers)


@cython.final
cdef class OwnDistances(Spans):
    cdef DistanceView metric
    cdef Matrix data, centres
    cdef const int64_t[::1] labels
    cdef double[::1] out

    cdef Py_ssize_t measure(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, stop):
            canonical_distances(&self.metric, &self.data, i, &self.centres, &self.labels[i], 1,
                                &self.out[i])
        return 0


def own_distances(Distance distance, cnp.ndarray points, cnp.ndarray centres, labels, Team team):
    """Return the (n,) distances from (n, d) points to the (k, d) centres that (n,) labels name."""
    cdef OwnDistances job = OwnDistances()
    job.metric, job.labels = distance.metric, labels
    job.hold_matrix(&job.data, points)
    job.hold_matrix(&job.centres, centres)
    job.out = out = np.empty(len(points))
    job.cut(job.data.n, 10 + 0.2 * job.data.d, team)
    job.each(<Pass>OwnDistances.measure)
    return out
