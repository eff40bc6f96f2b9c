"""NMF's passes over its data and factors, which have one precision and padded rows.

Both factors have a row for each component, so that lanes are full however few those are. The
(n, d) data X is stored by column if it is narrow, for the same reason.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from cython cimport floating

from nnkit._core.linalg.blocks cimport BlockSums
from nnkit._core.linalg.moving cimport copy
from nnkit._core.runtime.matrix cimport address, assign, part, transposed, value
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport Matrix

from nnkit._core.linalg.products import padded, padded_zeros

cnp.import_array()

cdef enum:
    # Data with fewer columns is stored by column.
    NARROW = 128
    # The columns of the data that are taken at once, and its rows if it is wide or narrow.
    PANEL = 1024
    WIDE_ROWS = 32
    NARROW_ROWS = 240
    # The multiplications in a run of sweeps, between which Ctrl-C can land.
    RUN_PRODUCTS = 1 << 28

# The floor on a factor's entries, for data scaled to at most 1. A multiplicative step could never
# raise an entry from 0, and subnormal products are slow.
cdef double LEAST = 1e-15
LEAST_ENTRY = LEAST


@cython.final
cdef class Scaling(Spans):
    cdef Matrix given, out
    cdef double[:, ::1] sizes
    cdef double scale

    cdef Py_ssize_t rows(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t _) noexcept nogil:
        cdef Py_ssize_t i, n_negative = 0
        for i in range(first, stop):
            if self.out.single:
                n_negative += scale_row(self, <float*>address(&self.given, i, 0), i)
            else:
                n_negative += scale_row(self, <double*>address(&self.given, i, 0), i)
        return n_negative


cdef inline bint scale_row(Scaling job, const floating* row, Py_ssize_t i) noexcept nogil:
    cdef floating* out = <floating*>address(&job.out, i, 0)
    cdef Py_ssize_t j, step = job.out.column_step
    cdef double x, total = 0, square = 0, scale = job.scale
    cdef floating least = 0
    for j in range(job.out.d):
        out[j * step] = x = row[j] * scale
        total, square, least = total + x, square + x * x, min(least, row[j])
    job.sizes[0, i], job.sizes[1, i] = total, square
    return least < 0


def scaled_copy(cnp.ndarray values, double scale, Team team):
    """Return X, the (2, n) sums of its rows and of their squares, and whether any is negative."""
    cdef Scaling job = Scaling()
    job.hold_matrix(&job.given, values)
    n, d = job.given.n, job.given.d
    X = padded_zeros((d, n), values.dtype).T if d < NARROW else padded_zeros((n, d), values.dtype)
    job.hold_matrix(&job.out, X)
    job.sizes, job.scale = (sizes := np.empty((2, n))), scale
    job.cut(n, 2 * d, team)
    return X, sizes, job.each(<Pass>Scaling.rows) > 0


cdef inline void multiply_row(floating* x, const floating* over, const floating* under,
                              floating slope, floating floor, Py_ssize_t n) noexcept nogil:
    """Take a multiplicative step, whose denominators are `slope * under + floor`."""
    cdef Py_ssize_t j
    cdef floating least = LEAST, least_divisor = LEAST * LEAST
    for j in range(n):
        x[j] = max(x[j] * (over[j] / max(slope * under[j] + floor, least_divisor)), least)


cdef void multiply_step(const Matrix* x, const Matrix* over, const Matrix* under, Py_ssize_t r,
                        double slope, double floor) noexcept nogil:
    if x.single:
        multiply_row(<float*>address(x, r, 0), <float*>address(over, r, 0),
                     <float*>address(under, r, 0), <float>slope, <float>floor, x.d)
    else:
        multiply_row(<double*>address(x, r, 0), <double*>address(over, r, 0),
                     <double*>address(under, r, 0), slope, floor, x.d)


cdef class DataPass(BlockSums):
    """A pass over blocks of X's rows. Scratch has two blocks of a factor, and a panel of X."""

    cdef Matrix X, H
    cdef Py_ssize_t k

    cdef int prepare(self, cnp.ndarray X, Py_ssize_t k, Py_ssize_t n, double n_products,
                     double n_sweeps, tuple sums, dtype, Team team) except -1:
        """Plan for so many products with X, which may be None, and sweeps of a factor."""
        if X is not None:
            self.hold_matrix(&self.X, X)
        cdef bint is_narrow = self.X.row_step == 1 if X is not None else k < 16
        cdef Py_ssize_t size = NARROW_ROWS if is_narrow and k * k * n_sweeps < 1e6 else WIDE_ROWS
        cdef double products = (k + 2) * (n_products * (self.X.d + 4) + 2 * n_sweeps * (k + 8))
        self.k = k
        return self.plan(n, size, products * np.dtype(dtype).itemsize / 160, sums,
                         (2 * k + round_up(min(self.X.d, PANEL), 16) + 16, size), dtype, team)

    cdef inline Matrix panel(self, Py_ssize_t first, Py_ssize_t n, Py_ssize_t p) noexcept nogil:
        return part(&self.X, first, n, p * PANEL, min(PANEL, self.X.d - p * PANEL))

    cdef inline Matrix room_for(self, const Matrix* rows, const Matrix* scratch) noexcept nogil:
        """Return scratch of the shape and order of a panel."""
        cdef Matrix room = part(scratch, 2 * self.k, rows.d, 0, rows.n)
        if rows.row_step == 1:
            return transposed(&room)
        return Matrix(room.data, rows.n, rows.d, round_up(rows.d, 16) + 16, 1, rows.single)

    cdef void times_H(self, const Matrix* rows, Py_ssize_t p, const Matrix* out) noexcept nogil:
        """Add up H times the transposes of the panels."""
        cdef Matrix H = part(&self.H, 0, self.k, p * PANEL, rows.d), columns = transposed(rows)
        tiles.multiply(&H, &columns, out, p > 0)

    cdef void find_targets(self, Py_ssize_t first, const Matrix* out) noexcept nogil:
        """Write a block of the columns of H X'. Where there is no X, `H` is that product."""
        cdef Matrix rows
        cdef Py_ssize_t p
        if self.X.d == 0:
            rows = part(&self.H, 0, self.k, first, out.d)
            copy(&rows, out)
        for p in range(ceil_div(self.X.d, PANEL)):
            rows = self.panel(first, out.d, p)
            self.times_H(&rows, p, out)

    cdef Matrix compare(self, const Matrix* rows, const Matrix* Wt, Py_ssize_t p, bint divides,
                        const Matrix* scratch) noexcept nogil:
        """Return a panel over that of W H, or else their sum."""
        cdef Matrix H = part(&self.H, 0, self.k, p * PANEL, rows.d)
        cdef Matrix room = self.room_for(rows, scratch), data = by_lines(rows)
        cdef Matrix out = by_lines(&room), left = transposed(Wt), right = H
        if rows.row_step == 1:
            left, right = transposed(&H), Wt[0]
        if divides:
            tiles.divide(&data, &left, &right, &out)
        else:
            copy(&data, &out)
            tiles.multiply(&left, &right, &out, True)
        return room


cdef inline Matrix by_lines(const Matrix* panel) noexcept nogil:
    """Return a panel or its transpose, whichever has contiguous rows."""
    return transposed(panel) if panel.row_step == 1 else panel[0]


cdef void penalise(const Matrix* gram, double l2, const Matrix* out) noexcept nogil:
    cdef Py_ssize_t r
    copy(gram, out)
    for r in range(out.n):
        assign(out, r, r, value(out, r, r) + l2)


@cython.final
cdef class Update(DataPass):
    """Improves each column x >= 0 of a (k, m) factor, for x'Gx / 2 - b'x and its penalties.

    It makes up to `n_sweeps` of coordinate descent or, if that is 0, a multiplicative step. For
    the factor W' of dense data it is given X, and makes b itself.
    """

    cdef Matrix G, start, previous, new, ahead
    cdef double l1, l2, tol, reach
    cdef int n_sweeps
    cdef bint improves
    cdef object dtype
    # The factor ahead, times its own transpose and times X. They last until the next call.
    cdef readonly object gram, with_data

    def __init__(self, X, shape, dtype, double l1, double l2, int n_sweeps, double tol, Team team):
        cdef Py_ssize_t k = shape[0], d = 0 if X is None else X.shape[1]
        self.prepare(X, k, shape[1], 2, n_sweeps + 2, (k, round_up(k, 16) + d), dtype, team)
        self.l1, self.l2, self.n_sweeps, self.tol, self.dtype = l1, l2, n_sweeps, tol, dtype
        self.hold_matrix(&self.G, padded_zeros((k, k), dtype))
        self.gram, self.with_data = self.totals[:, :k], self.totals[:, round_up(k, 16):]

    def improve(self, cnp.ndarray gram, cnp.ndarray given, cnp.ndarray start, previous=None,
                double reach=0):
        """Return the new factor, one further ahead, and the sum of x'Gx / 2 - b'x with penalties.

        G is `gram`. `given` is the other factor if there is an X, and otherwise the columns b, of
        any strides. The factor ahead goes on from `previous`, by `reach` times the way so far.
        """
        self.hold_matrix(&self.H, gram)
        penalise(&self.H, self.l2, &self.G)
        self.hold_matrix(&self.H, given)
        self.hold_matrix(&self.start, start)
        self.hold_matrix(&self.new, new := padded_zeros((self.k, self.n_rows), self.dtype))
        ahead = padded_zeros(new.shape, self.dtype) if reach else new
        self.hold_matrix(&self.ahead, ahead)
        self.hold_matrix(&self.previous, previous if reach else start)
        self.reach, self.improves = reach, True
        return new, ahead, self.add_up()

    def look_at(self, cnp.ndarray factor):
        """Take a factor as the one ahead."""
        self.hold_matrix(&self.ahead, factor)
        self.improves = False
        self.add_up()

    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil:
        cdef double objective = self.improve_block(first, n, scratch) if self.improves else 0
        cdef Matrix ahead = part(&self.ahead, 0, self.k, first, n), rows = transposed(&ahead), out
        cdef Py_ssize_t p
        tiles.multiply(&ahead, &rows, sums, True)
        for p in range(ceil_div(self.X.d, PANEL)):
            rows = self.panel(first, n, p)
            out = part(sums, 0, self.k, round_up(self.k, 16) + p * PANEL, rows.d)
            tiles.multiply(&ahead, &rows, &out, True)
        return objective

    cdef double improve_block(self, Py_ssize_t first, Py_ssize_t n,
                              const Matrix* scratch) noexcept nogil:
        cdef Py_ssize_t r, k = self.k
        cdef Matrix x = part(&self.new, 0, k, first, n), rows = part(&self.start, 0, k, first, n)
        cdef Matrix b = part(scratch, 0, k, 0, n), y = part(scratch, k, k, 0, n)
        copy(&rows, &x)
        self.find_targets(first, &b)
        tiles.multiply(&self.G, &x, &y, False)
        if self.n_sweeps == 0:
            for r in range(k):
                multiply_step(&x, &b, &y, r, 1, self.l1)
            tiles.multiply(&self.G, &x, &y, False)
        if x.single:
            return descend(self, <float>self.l1, &x, &b, &y, first)
        return descend(self, self.l1, &x, &b, &y, first)


cdef double descend(Update job, floating l1, const Matrix* factor, const Matrix* targets,
                    const Matrix* slopes, Py_ssize_t first) noexcept nogil:
    """Sweep a block, given Gx in `slopes`, and go ahead. Return its share of the objective."""
    cdef double[NARROW_ROWS] terms
    cdef Py_ssize_t j, r, n = factor.d
    cdef floating reach = job.reach, zero = 0
    cdef floating *x
    cdef floating *y
    cdef floating *b
    cdef double total = 0
    for r in range(factor.n):
        b, y = <floating*>address(targets, r, 0), <floating*>address(slopes, r, 0)
        for j in range(n):
            y[j] = (b[j] - l1) - y[j]
    tiles.descend(&job.G, slopes, factor, job.n_sweeps, job.tol)
    for j in range(n):
        terms[j] = 0
    for r in range(factor.n):
        b, y = <floating*>address(targets, r, 0), <floating*>address(slopes, r, 0)
        x = <floating*>address(factor, r, 0)
        for j in range(n):
            terms[j] += x[j] * (b[j] - l1 + y[j])
        b, y = <floating*>address(&job.previous, r, first), <floating*>address(&job.ahead, r, first)
        for j in range(n if reach else 0):
            y[j] = max(x[j] + reach * (x[j] - b[j]), zero)
    for j in range(n):
        total += terms[j]
    return -total / 2


@cython.final
cdef class Solve(DataPass):
    """A task is a block of columns, and a step a run of sweeps, whose length the shapes decide."""

    cdef Matrix G, factor
    cdef double l1, tol
    cdef Py_ssize_t n_sweeps, run_sweeps

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = task * self.block_rows, top = worker * self.scratch_rows
        cdef Py_ssize_t k = self.k, n = min(self.block_rows, self.n_rows - first)
        cdef Py_ssize_t n_left = self.n_sweeps - step * self.run_sweeps
        cdef Matrix x = part(&self.factor, 0, k, first, n)
        cdef Matrix slopes = part(&self.scratch, top, k, 0, n)
        cdef Matrix before = part(&self.scratch, top + k, k, 0, n)
        if step == 0:
            self.find_targets(first, &slopes)
            if x.single:
                start_slopes(&slopes, <float>self.l1)
            else:
                start_slopes(&slopes, self.l1)
        else:
            copy(&x, &before)
        tiles.descend(&self.G, &slopes, &x, min(self.run_sweeps, n_left), self.tol)
        return n_left > self.run_sweeps and (step == 0 or self.settle(&x, &before, &slopes))

    cdef bint settle(self, const Matrix* x, const Matrix* before,
                     const Matrix* slopes) noexcept nogil:
        """Zero the slopes of the columns that a run has hardly moved. Return whether any is left.

        Those move no more, so no column's answer depends on how long the others take.
        """
        cdef Py_ssize_t j, r, n_moving = 0
        cdef double own, now, change, moved, size
        for j in range(x.d):
            moved = size = 0
            for r in range(x.n):
                own, now = value(&self.G, r, r), value(x, r, j)
                change = now - value(before, r, j)
                moved, size = moved + own * change * change, size + own * now * now
            if moved > self.tol * self.tol * size:
                n_moving += 1
            else:
                for r in range(x.n):
                    assign(slopes, r, j, 0)
        return n_moving > 0


cdef inline void start_slopes(const Matrix* targets, floating l1) noexcept nogil:
    """Turn the columns b into the slopes at 0, and clear their padding."""
    cdef Py_ssize_t j, r, n = targets.d
    cdef floating* y
    for r in range(targets.n):
        y = <floating*>address(targets, r, 0)
        for j in range(n):
            y[j] -= l1
        for j in range(n, round_up(n, 16)):
            y[j] = 0


def solve(X, cnp.ndarray gram, cnp.ndarray given, double l1, double l2, Py_ssize_t n_sweeps,
          double tol, Team team):
    """Return the (k, m) factor that up to `n_sweeps` make from zeros, as in `Update.improve`."""
    cdef Solve job = Solve()
    k, m = len(gram), given.shape[1] if X is None else len(X)
    job.prepare(X, k, m, 1, min(n_sweeps, 100), (0, 0), given.dtype, team)
    job.hold_matrix(&job.G, padded_zeros((k, k), given.dtype))
    job.hold_matrix(&job.H, gram)
    penalise(&job.H, l2, &job.G)
    job.hold_matrix(&job.H, given)
    job.hold_matrix(&job.factor, factor := padded_zeros((k, m), given.dtype))
    job.l1, job.tol, job.n_sweeps = l1, tol, n_sweeps
    job.run_sweeps = clamp(RUN_PRODUCTS // (job.block_rows * job.k * job.k), 1, n_sweeps)
    team.run(job, ceil_div(m, job.block_rows), job.n_workers)
    return factor


@cython.final
cdef class Divergence(DataPass):
    """Takes multiplicative steps in the (k, n) `Wt`. X / WH exists only a panel at a time."""

    cdef Matrix Wt
    cdef const double[::1] floors
    cdef double l1, l2
    cdef bint learns
    cdef object dtype

    def __init__(self, X, cnp.ndarray Wt, double l1, double l2, bint learns, Team team):
        cdef Py_ssize_t k = len(Wt)
        self.hold_matrix(&self.Wt, Wt)
        self.l1, self.l2, self.learns, self.dtype = l1, l2, learns, Wt.dtype
        self.prepare(X, k, len(X), 3 + 2 * learns, 1, (k * learns, 16 + X.shape[1]), Wt.dtype, team)

    def __call__(self, H, Py_ssize_t n_steps=1):
        """Take some steps. If it `learns`, return the (k, d) W'(X / WH) and W's (k, 1) sums."""
        self.hold_matrix(&self.H, padded(H, self.dtype))
        self.floors = np.maximum(H.sum(axis=1, dtype=np.float64) + self.l1, LEAST)
        for _ in range(n_steps):
            self.add_up()
        return self.totals[:, 16:], self.totals[:, :1]

    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil:
        cdef Py_ssize_t p, r, n_panels = ceil_div(self.X.d, PANEL)
        cdef Matrix Wt = part(&self.Wt, 0, self.k, first, n), rows, out
        cdef Matrix numerators = part(scratch, 0, self.k, 0, n)
        for p in range(n_panels):
            rows = self.panel(first, n, p)
            rows = self.compare(&rows, &Wt, p, True, scratch)
            self.times_H(&rows, p, &numerators)
        for r in range(self.k):
            multiply_step(&Wt, &numerators, &Wt, r, self.l2, self.floors[r])
        if not self.learns:
            return 0
        for p in range(n_panels):
            rows = self.panel(first, n, p)
            rows = self.compare(&rows, &Wt, p, True, scratch)
            out = part(sums, 0, self.k, 16 + p * PANEL, rows.d)
            tiles.multiply(&Wt, &rows, &out, True)
        rows = part(scratch, 0, 1, 0, n)
        for r in range(n):
            assign(&rows, 0, r, 1)
        rows = transposed(&rows)
        tiles.multiply(&Wt, &rows, sums, True)
        return 0


@cython.final
cdef class Misfit(DataPass):
    cdef Matrix Wt
    cdef bint squared

    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil:
        cdef Matrix Wt = part(&self.Wt, 0, self.k, first, n), rows, found, line, column
        cdef Py_ssize_t i, p
        cdef double total = 0
        for p in range(ceil_div(self.X.d, PANEL)):
            rows = self.panel(first, n, p)
            found = self.compare(&rows, &Wt, p, not self.squared, scratch)
            rows, found = by_lines(&rows), by_lines(&found)
            if not self.squared:
                total += tiles.sum_logs(&rows, &found)
            for i in range(found.n if self.squared else 0):
                line = part(&found, i, 1, 0, found.d)
                column = transposed(&line)
                tiles.multiply(&line, &column, scratch, False)
                total += value(scratch, 0, 0)
        return total


def misfit(X, Wt, H, bint squared, Team team):
    """Return the sum of (X - WH)² if `squared`, and otherwise of X log(X / WH).

    The factors need no padding.
    """
    cdef Misfit job = Misfit()
    job.squared = squared
    job.hold_matrix(&job.Wt, padded(Wt, X.dtype))
    job.hold_matrix(&job.H, padded(-H if squared else H, X.dtype))
    job.prepare(X, len(H), len(X), 2, 0, (0, 0), X.dtype, team)
    return job.add_up()
