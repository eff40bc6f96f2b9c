"""Distance matrices of sparse rows: from overlaps, but by merging where those cancel."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX, FLT_MIN
from libc.math cimport fabs, sqrt

from nnkit._core.metric.distance cimport HALF, KEY, ROOT, report
from nnkit._core.runtime.matrix cimport address, assign, value
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport NEGATED_PRODUCT, SQUARED_GAP, TERM_LANES, Finish, Matrix
from nnkit._core.sparse.postings cimport Postings
from nnkit._core.sparse.rows cimport marks_zero, sparse_key
from nnkit._core.sparse.scan cimport CHUNK, FullScan, QueryGroup

cnp.import_array()

# A smaller sum of squares has lost accuracy to underflow, and is taken again at a larger scale.
cdef double LEAST_KEY = 1e-290, MAGNIFIED = 2.0 ** 600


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
                    if not self.trusted.low <= line[j] <= self.trusted.high:
                        self.evaluate(query, first + j)

    cdef void halve(self, double* keys, Py_ssize_t query, Py_ssize_t first,
                    Py_ssize_t n) noexcept nogil:
        cdef bint is_zero = marks_zero(&self.queries, query)
        cdef Py_ssize_t j
        for j in range(n):
            keys[j] = 1 if is_zero != self.zero_points[first + j] else min(0.5 * keys[j], 2.0)

    cdef void evaluate(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        cdef double key = sparse_key(&self.metric, &self.queries, i, &self.points, j, 1)
        cdef double root, distance = report(&self.metric, key)
        cdef bint lost = False, flat = self.metric.report != HALF
        if flat and key < LEAST_KEY and self.metric.summand == SQUARED_GAP and not self.counted:
            key = sparse_key(&self.metric, &self.queries, i, &self.points, j, MAGNIFIED)
            distance = root = sqrt(key) / MAGNIFIED
            if self.metric.report == KEY and root > 0:
                distance *= root
                lost = fabs(distance / root - root) > 5e-13 * root
        assign(&self.out, i, j, distance)
        if lost or (flat and fabs(value(&self.out, i, j) - distance) > 5e-6 * fabs(distance)):
            self.unrepresentable = True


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
