"""Distance matrices of sparse rows: from overlaps, but by merging where those cancel."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX, FLT_MIN
from libc.math cimport fabs, sqrt

from nnkit._core.metric.distance cimport HALF, KEY, ROOT, Distance, DistanceView, report
from nnkit._core.runtime.matrix cimport address, assign, value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, tiles
from nnkit._core.runtime.tiles cimport NEGATED_PRODUCT, SQUARED_GAP, TERM_LANES, Finish, Matrix
from nnkit._core.sparse.postings cimport Postings
from nnkit._core.sparse.rows cimport Csr, CsrRows, counted_by, marks_zero, sparse_key
from nnkit._core.sparse.scan cimport CHUNK, FullScan, QueryGroup

cnp.import_array()

# A smaller sum of squares has lost accuracy to underflow, and is taken again at a larger scale.
cdef double LEAST_KEY = 1e-290, MAGNIFIED = 2.0 ** 600

cdef enum:
    TASK_PAIRS = 256


cdef bint evaluate(const DistanceView* metric, const Csr* a, Py_ssize_t i, const Csr* b,
                   Py_ssize_t j, Matrix* out, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """Store one distance, and return whether the output's dtype holds it."""
    cdef double key = sparse_key(metric, a, i, b, j, 1)
    cdef double root, distance = report(metric, key)
    cdef bint lost = False, flat = metric.report != HALF
    if flat and key < LEAST_KEY and metric.summand == SQUARED_GAP and not counted_by(metric):
        distance = root = sqrt(sparse_key(metric, a, i, b, j, MAGNIFIED)) / MAGNIFIED
        if metric.report == KEY and root > 0:
            distance *= root
            lost = fabs(distance / root - root) > 5e-13 * root
    assign(out, row, column, distance)
    return not (lost or (flat and fabs(value(out, row, column) - distance) > 5e-6 * fabs(distance)))


@cython.final
cdef class SparsePairwise(FullScan):
    cdef Matrix out
    cdef Finish trusted
    cdef bint* zero_points
    cdef bint unrepresentable

    cdef void take(self, QueryGroup* group, Py_ssize_t first, Py_ssize_t n,
                   Py_ssize_t n_found) noexcept nogil:
        cdef double[CHUNK] line
        cdef Py_ssize_t j, lane, query
        self.finish_keys(group, first, n, n_found)
        for lane in range(group.n_queries):
            query = group.queries[lane]
            for j in range(n):
                line[j] = group.keys[j * TERM_LANES + lane]
            if self.metric.report == HALF:
                self.halve(line, query, first, n)
            if tiles.store_distances(&self.trusted, line, n, address(&self.out, query, first)):
                for j in range(n):
                    if not (self.trusted.low <= line[j] <= self.trusted.high
                            or evaluate(&self.metric, &self.queries, query, &self.points,
                                        first + j, &self.out, query, first + j)):
                        self.unrepresentable = True

    cdef void halve(self, double* keys, Py_ssize_t query, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        cdef bint is_zero = marks_zero(&self.queries, query)
        cdef Py_ssize_t j
        for j in range(n):
            keys[j] = 1 if is_zero != self.zero_points[first + j] else min(0.5 * keys[j], 2.0)


def pairwise(Postings postings, queries, cnp.ndarray out, Team team, bint verbose=False):
    """Fill the (m, n) `out`, and return whether its dtype holds every distance.

    `queries` is an (m, d) CSR matrix, or None for the n points themselves.
    """
    if out.size == 0:
        return True
    cdef SparsePairwise job = SparsePairwise()
    cdef Py_ssize_t j
    job.bind(postings, queries, team)
    job.hold_matrix(&job.out, out)
    job.trusted = Finish(job.out.single, job.metric.report == ROOT, 0.25 * LEAST_KEY, DBL_MAX)
    if job.out.single:
        job.trusted.low, job.trusted.high = FLT_MIN, FLT_MAX
    if job.metric.summand == NEGATED_PRODUCT:
        job.trusted.low = -job.trusted.high
    job.trust_within(1e-6 if job.out.single else 9e-13, LEAST_KEY)
    if job.metric.report == HALF:
        job.zero_points = <bint*>job.allocate(job.points.n * sizeof(bint))
        for j in range(job.points.n):
            job.zero_points[j] = marks_zero(&job.points, j)
    job.label = "distances" if verbose else None
    job.run(team)
    return not job.unrepresentable


@cython.final
cdef class SparsePaired(Job):
    cdef DistanceView metric
    cdef CsrRows x, y
    cdef Matrix out
    cdef bint unrepresentable

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(task * TASK_PAIRS, min((task + 1) * TASK_PAIRS, self.out.n)):
            if not evaluate(&self.metric, &self.x.csr, i % self.x.csr.n, &self.y.csr,
                            i % self.y.csr.n, &self.out, i, 0):
                self.unrepresentable = True
        return False


def paired(Distance distance, x, y, cnp.ndarray out, Team team):
    """Fill the (n, 1) `out` from CSR matrices of n rows or of 1. Return as `pairwise` does."""
    cdef SparsePaired job = SparsePaired()
    job.metric = distance.metric
    settings = job.metric.summand, team, counted_by(&job.metric) != 0  # only counts need sizes
    job.x, job.y = CsrRows(x, *settings), CsrRows(y, *settings)
    job.hold_matrix(&job.out, out)
    team.run(job, ceil_div(job.out.n, TASK_PAIRS), team.workers(4.0 * (x.nnz + y.nnz)))
    return not job.unrepresentable
