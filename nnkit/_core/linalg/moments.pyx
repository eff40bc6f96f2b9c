"""Sums and products of centred data, which is centred in cache and never copied."""

import numpy as np

cimport cython
cimport numpy as cnp

from nnkit._core.linalg.blocks cimport BlockSums
from nnkit._core.linalg.moving cimport add_parts, copy
from nnkit._core.runtime.matrix cimport add_to, address, assign, part, transposed
from nnkit._core.runtime.tasks cimport MANY_TASKS
from nnkit._core.runtime.team cimport Job, Team, ceil_div, clamp, round_up, tiles
from nnkit._core.runtime.tiles cimport Frame, Matrix

from nnkit._core.linalg.products import padded_zeros

cnp.import_array()

cdef enum:
    # Columns in a panel, rows that are centred at once, and rows in the level-1 cache.
    PANEL = 48
    SLAB = 2048
    RUN = 64
    # Rows that are summed at the data's precision.
    PART = 8 * RUN
    # Up to this many columns, each task can keep all the products.
    FEW_COLUMNS = 3 * PANEL


cdef struct Table:
    Matrix data
    Frame frame
    bint is_turned  # its rows are the data's columns
    Py_ssize_t n, width  # after its own columns comes one of ones


cdef void read(const Table* table, Py_ssize_t i, Py_ssize_t j, const Matrix* to) noexcept nogil:
    """Fill `to` from row i and column j. It has at most a run of rows."""
    cdef double[PANEL * RUN] values
    cdef Py_ssize_t at, d = min(to.d, table.width - 1 - j)
    cdef Frame frame = table.frame
    cdef Matrix source, centred, piece
    frame.centre += i if table.is_turned else j
    for at in range(to.n if d < to.d else 0):
        assign(to, at, d, 1)
    if not table.is_turned:
        source = part(&table.data, i, to.n, j, d)
        tiles.centre_rows(&frame, &source, to)
        return
    for at in range(ceil_div(d, PANEL)):
        source = part(&table.data, j + at * PANEL, min(PANEL, d - at * PANEL), i, to.n)
        centred = Matrix(&values[0], source.n, source.d, RUN, 1, False)
        tiles.centre_rows(&frame, &source, &centred)
        centred, piece = transposed(&centred), part(to, 0, to.n, at * PANEL, source.n)
        copy(&centred, &piece)


cdef void add_lower(const Matrix* rows, const Matrix* sums, bint add) noexcept nogil:
    """Find the products of the columns, on and below the diagonal."""
    cdef Py_ssize_t j = 0
    cdef Matrix a, b, out
    while j < rows.d:
        a, b = part(rows, 0, rows.n, j, rows.d - j), part(rows, 0, rows.n, j, min(16, rows.d - j))
        a, out = transposed(&a), part(sums, j, a.d, j, b.d)
        tiles.multiply(&a, &b, &out, add)
        j += b.d


cdef void mirror(const Matrix* square) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(square.n):
        for j in range(i):
            (<double*>address(square, j, i))[0] = (<double*>address(square, i, j))[0]


@cython.final
cdef class NarrowScatter(BlockSums):
    cdef Table table

    cdef object products(self, dtype, Team team):
        cdef Py_ssize_t d = self.table.width
        cdef Matrix square
        self.plan(self.table.n, RUN, (d + 4) * (0.3 + 0.02 * d), (d, d), (RUN, d), dtype, team,
                  PART)
        self.add_up()
        self.hold_matrix(&square, self.totals)
        mirror(&square)
        return self.totals

    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil:
        cdef Matrix rows = part(scratch, 0, n, 0, scratch.d)
        read(&self.table, first, 0, &rows)
        add_lower(&rows, sums, True)
        return 0


@cython.final
cdef class Scatter(Job):
    """By turns, centres a few slabs of rows into panels, and multiplies pairs of panels."""

    cdef Table table
    cdef Matrix panels, sums, scratch  # each slab of a round has its own sums
    cdef Py_ssize_t n_panels, n_pairs, slab_rows, n_slabs

    cdef object products(self, dtype, Team team):
        cdef Py_ssize_t n = self.table.n, d = self.table.width
        self.n_panels, self.slab_rows = ceil_div(d, PANEL), min(round_up(n, RUN), SLAB)
        self.n_pairs = self.n_panels * (self.n_panels + 1) // 2
        self.n_slabs = clamp(ceil_div(n, SLAB), 1, ceil_div(MANY_TASKS, self.n_pairs))
        cdef int n_workers = team.workers(n * d * (0.3 + 0.01 * d))
        self.hold_matrix(&self.sums, sums := padded_zeros((self.n_slabs * d, d), np.float64))
        self.hold_matrix(&self.panels, padded_zeros(
            (self.n_slabs * self.n_panels * self.slab_rows, PANEL), dtype
        ))
        self.hold_matrix(&self.scratch, padded_zeros((n_workers * PANEL, PANEL), dtype))
        team.run(self, self.n_slabs * max(self.slab_rows // RUN, self.n_pairs), n_workers,
                 2 * ceil_div(n, self.n_slabs * SLAB))
        if self.n_slabs > 1:
            add_parts(&self.sums, sums := padded_zeros((d, d), np.float64), False, team)
        return sums

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t slab = task % self.n_slabs, number = task // self.n_slabs
        cdef Py_ssize_t first = (self.round // 2 * self.n_slabs + slab) * SLAB
        cdef Py_ssize_t n = min(SLAB, self.table.n - first)
        if self.round % 2 == 0 and number * RUN < n:
            self.centre(slab, first, number * RUN, min(RUN, n - number * RUN))
        elif self.round % 2 == 1 and number < self.n_pairs and n > 0:
            self.multiply(worker, slab, number, n, first + self.n_slabs * SLAB >= self.table.n)
        return False

    cdef inline Matrix panel(self, Py_ssize_t slab, Py_ssize_t p, Py_ssize_t row,
                             Py_ssize_t n) noexcept nogil:
        return part(&self.panels, (slab * self.n_panels + p) * self.slab_rows + row, n, 0,
                    min(PANEL, self.table.width - p * PANEL))

    cdef void centre(self, Py_ssize_t slab, Py_ssize_t first, Py_ssize_t row,
                     Py_ssize_t n) noexcept nogil:
        # Few of the data's rows are read at a time, which the CPU can prefetch.
        cdef Py_ssize_t i, p, size = RUN if self.table.is_turned else 4
        cdef Matrix to
        for i in range(ceil_div(n, size)):
            for p in range(self.n_panels):
                to = self.panel(slab, p, row + i * size, min(size, n - i * size))
                read(&self.table, first + row + i * size, p * PANEL, &to)

    cdef void multiply(self, int worker, Py_ssize_t slab, Py_ssize_t q, Py_ssize_t n,
                       bint is_last) noexcept nogil:
        cdef Py_ssize_t i = 0, p = 0, top = slab * self.table.width
        cdef Matrix a, b, to, out = part(&self.scratch, worker * PANEL, PANEL, 0, PANEL)
        while q > p:
            q, p = q - p - 1, p + 1
        out.n, out.d = self.panel(slab, p, 0, 0).d, self.panel(slab, q, 0, 0).d
        to = part(&self.sums, top + p * PANEL, out.n, q * PANEL, out.d)
        while i < n:
            a, b = self.panel(slab, p, i, min(RUN, n - i)), self.panel(slab, q, i, min(RUN, n - i))
            a = transposed(&a)
            if p == q:
                add_lower(&b, &out, i % PART > 0)
            else:
                tiles.multiply(&a, &b, &out, i % PART > 0)
            i += RUN
            if i % PART == 0 or i >= n:
                add_to(&to, &out)
        if is_last and p == q:
            mirror(&to)
        elif is_last:
            a, b = transposed(&to), part(&self.sums, top + q * PANEL, out.d, p * PANEL, out.n)
            copy(&a, &b)


cdef object products_of(cnp.ndarray data, centre, double unit, bint is_turned, dtype, Team team):
    cdef NarrowScatter narrow = NarrowScatter()
    cdef Table* table = &narrow.table
    narrow.hold_matrix(&table.data, data)
    narrow.hold_array(&table.frame.centre, centre)
    table.frame.unit, table.is_turned = unit, is_turned
    table.n = table.data.d if is_turned else table.data.n
    table.width = (table.data.n if is_turned else table.data.d) + 1
    if table.width <= FEW_COLUMNS:
        return narrow.products(dtype, team)
    cdef Scatter wide = Scatter()
    wide.table = table[0]
    return wide.products(dtype, team)


def scatter(cnp.ndarray data, centre, double unit, Team team, bint precise=True):
    """Return the (d + 1, d + 1) Y'Y, where Y is `(data - centre) * unit` and then a column of ones.

    `data` is (n, d) and `centre` is (d,). Unless `precise`, products have the data's precision.
    """
    return products_of(data, centre, unit, False, np.float64 if precise else data.dtype, team)


def gram(cnp.ndarray data, centre, double unit, Team team):
    """Return the (n, n) YY', in float64, where Y is `(data - centre) * unit`."""
    return products_of(data, centre, unit, True, np.float64, team)[:len(data), :len(data)]


@cython.final
cdef class SumsAndSquares(BlockSums):
    cdef Matrix data
    cdef Frame frame

    cdef double block(self, Py_ssize_t first, Py_ssize_t n, const Matrix* scratch,
                      const Matrix* sums) noexcept nogil:
        cdef double square
        cdef Matrix row = part(&self.data, first, 1, 0, self.data.d), column = transposed(scratch)
        cdef Matrix out = Matrix(&square, 1, 1, 1, 1, False)
        tiles.centre_rows(&self.frame, &row, scratch)
        tiles.multiply(scratch, &column, &out, False)
        add_to(sums, scratch)
        return square


def sums_and_squares(cnp.ndarray data, centre, double unit, Team team):
    """Return the d column sums of `(data - centre) * unit`, and then the sum of all its squares."""
    cdef SumsAndSquares job = SumsAndSquares()
    job.hold_matrix(&job.data, data)
    job.hold_array(&job.frame.centre, centre)
    job.frame.unit = unit
    job.plan(job.data.n, 1, 20 + job.data.d, (1, job.data.d), (1, job.data.d), np.float64, team)
    squares = job.add_up()
    return np.append(job.totals, squares)
