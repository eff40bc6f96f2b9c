"""NMF's inner loops. All matrices are padded, and have one precision."""

cimport cython
cimport numpy as cnp

from nnkit._core.linalg.blocks cimport BlockSums
from nnkit._core.runtime.matrix cimport assign, part, transposed, value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, tiles
from nnkit._core.runtime.tiles cimport Matrix

from nnkit._core.linalg.products import padded

cnp.import_array()

cdef enum:
    PANEL = 64
    TASK_PRODUCTS = 1 << 22

# The floor on a factor's entries, for data scaled to at most 1. A multiplicative step could never
# raise an entry from 0, and subnormal products are slow.
cdef double LEAST = 1e-15
LEAST_ENTRY = LEAST


@cython.final
cdef class Descent(Job):
    cdef Matrix gram, targets, factor
    cdef int n_sweeps
    cdef double tol
    cdef Py_ssize_t width
    cdef char* scratch

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = task * self.width, n = min(self.width, self.factor.d - first)
        cdef Matrix targets = part(&self.targets, 0, self.factor.n, first, n)
        cdef Matrix factor = part(&self.factor, 0, self.factor.n, first, n)
        tiles.descend(&self.gram, &targets, &factor, self.n_sweeps, self.tol,
                      self.scratch + worker * 128 * factor.n)
        return False


def descend(cnp.ndarray gram, cnp.ndarray targets, cnp.ndarray factor, int n_sweeps, double tol,
            Team team):
    """Improve each column x >= 0 of `factor` for x'Gx / 2 - b'x, by sweeps of its coordinates.

    G is the (k, k) `gram`, and b is the matching column of `targets`. `factor` and `targets` are
    (k, m).
    """
    cdef Descent job = Descent()
    job.hold_matrix(&job.gram, gram)
    job.hold_matrix(&job.targets, targets)
    job.hold_matrix(&job.factor, factor)
    cdef Py_ssize_t k = job.factor.n, cost = (k + 8) * k * (n_sweeps + 1)
    cdef int n_workers = team.workers(0.03 * cost * job.factor.d)
    job.n_sweeps, job.tol = n_sweeps, tol
    job.width = 16 * clamp(TASK_PRODUCTS // (16 * cost), 1, 32)
    job.scratch = <char*>job.allocate(n_workers * 128 * k)
    team.run(job, ceil_div(job.factor.d, job.width), n_workers)


@cython.final
cdef class Divergence(BlockSums):
    """The ratios X / WH exist only a panel at a time. The last row of sums holds the loss."""

    cdef Matrix W, H, Ht
    cdef const double[::1] denominators
    cdef double l2
    cdef bint moves_W, sums_for_H, with_loss

    cdef void block(self, Py_ssize_t first, const Matrix* rows, Matrix* scratch,
                    const Matrix* sums) noexcept nogil:
        cdef Py_ssize_t i, p, k = self.W.d, n_panels = ceil_div(rows.d, PANEL)
        cdef Matrix W = part(&self.W, first, rows.n, 0, k), Wt = transposed(&W), ratios, other
        cdef Matrix numerators = part(scratch, 0, rows.n, PANEL, k)
        cdef double w, loss = 0
        for p in range(n_panels if self.moves_W else 0):
            self.divide(rows, &W, p, scratch, &ratios, False)
            other = part(&self.Ht, p * PANEL, ratios.d, 0, k)
            tiles.multiply(&ratios, &other, &numerators, p > 0)
        for i in range(rows.n if self.moves_W else 0):
            for p in range(k):
                w = value(&W, i, p)
                w *= value(&numerators, i, p) / (self.denominators[p] + self.l2 * w)
                assign(&W, i, p, max(w, LEAST))
        for p in range(n_panels if self.sums_for_H or self.with_loss else 0):
            loss += self.divide(rows, &W, p, scratch, &ratios, self.with_loss)
            if self.sums_for_H:
                other = part(sums, 0, k, p * PANEL, ratios.d)
                tiles.multiply(&Wt, &ratios, &other, True)
        assign(sums, sums.n - 1, 0, value(sums, sums.n - 1, 0) + loss)

    cdef inline double divide(self, const Matrix* rows, const Matrix* W, Py_ssize_t panel,
                              const Matrix* scratch, Matrix* ratios, bint with_loss) noexcept nogil:
        cdef Py_ssize_t width = min(PANEL, rows.d - panel * PANEL)
        cdef Matrix H = part(&self.H, 0, W.d, panel * PANEL, width)
        cdef Matrix data = part(rows, 0, rows.n, panel * PANEL, width)
        ratios[0] = part(scratch, 0, rows.n, 0, width)
        tiles.multiply(W, &H, ratios, False)
        return tiles.divide(&data, ratios, with_loss)


def divergence_pass(cnp.ndarray X, cnp.ndarray W, H, denominators, double l2, bint sums_for_H,
                    bint with_loss, Team team):
    """Take a multiplicative step in W, if there are (k,) `denominators`.

    X is (n, d), W is (n, k) and H is (k, d). Return the (k, d) W'(X / WH), which is empty without
    `sums_for_H`, and the sum of X log(X / WH), which is computed only `with_loss`.
    """
    cdef Divergence job = Divergence()
    job.hold_matrix(&job.data, X)
    job.hold_matrix(&job.W, W)
    job.hold_matrix(&job.H, padded(H, X.dtype))
    job.hold_matrix(&job.Ht, padded(H.T, X.dtype))
    job.denominators, job.l2, job.moves_W = denominators, l2, denominators is not None
    job.sums_for_H, job.with_loss = sums_for_H, with_loss
    cdef Py_ssize_t n_sums = len(H) if sums_for_H else 0
    sums = job.add_up(n_sums + 1, job.data.d if sums_for_H else 1, PANEL + len(H), team)
    return sums[:n_sums], sums[n_sums, 0]
