"""Single passes over a table: measuring it, and writing it in the form that kernels search."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, cos, fabs, fmod, sin, sqrt
from libc.string cimport memcpy

from nnkit._core.metric.direct cimport tile_of_rows
from nnkit._core.runtime.matrix cimport address, assign, item_size, read_row, value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    FLOAT32, FLOAT64, MAX_PANEL_WIDTH, MAX_TILE_ROWS, PRODUCT, Matrix, Norm, StoredRows,
)

cnp.import_array()

cdef enum:
    # Values in a task: 2 MB of float32, so that threads seldom fault in the same huge page.
    TASK_VALUES = 1 << 19
    # Rows transposed together, which stay in cache while each column is written.
    TRANSPOSED_ROWS = 64


cdef class Magnitude(Job):
    cdef Matrix table
    cdef double* largest
    cdef bint skips_gaps

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        self.largest[task] = self.largest_from(task * TASK_VALUES)
        return False

    cdef double largest_from(self, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t n = min(<Py_ssize_t>TASK_VALUES, self.table.n * self.table.d - first)
        cdef void* values = <char*>self.table.data + first * item_size(self.table.single)
        cdef double largest = tiles.largest_magnitude(values, n, self.table.single)
        if largest == largest or not self.skips_gaps:
            return largest
        if self.table.single:
            return largest_present(<float*>values, n)
        return largest_present(<double*>values, n)


cdef double largest_present(cython.floating* values, Py_ssize_t n) noexcept nogil:
    cdef double[4] largest = [0, 0, 0, 0]  # whose comparisons overlap
    cdef Py_ssize_t i, j
    cdef double x
    for i in range((n + 3) >> 2):
        for j in range(4):
            x = fabs(values[min(4 * i + j, n - 1)])
            largest[j] = x if x > largest[j] else largest[j]
    return max(largest[0], largest[1], largest[2], largest[3])


def largest_magnitude(cnp.ndarray values, Team team, bint skips_gaps=False):
    """Return the largest absolute value in a C-contiguous (n, d) table.

    That is NaN if there is a NaN, unless it `skips_gaps`.
    """
    cdef Magnitude job = Magnitude.__new__(Magnitude)
    job.skips_gaps = skips_gaps
    job.hold_matrix(&job.table, values)
    cdef const Matrix* table = &job.table
    cdef Py_ssize_t n_tasks = ceil_div(table.n * table.d, TASK_VALUES)
    if n_tasks <= 1:
        return job.largest_from(0)
    job.largest = <double*>job.allocate(n_tasks * sizeof(double))
    team.run(job, n_tasks, team.size())
    return tiles.largest_magnitude(job.largest, n_tasks, False)


cdef class Copy(Job):
    cdef Matrix source, out
    cdef Py_ssize_t task_rows, scratch_step
    cdef double* scratch
    cdef double limit
    cdef bint is_beyond  # whether a coordinate has passed that

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t first = task * self.task_rows
        self.write(first, min(first + self.task_rows, self.source.n),
                   self.scratch + worker * self.scratch_step)
        return False

    cdef void write(self, Py_ssize_t first, Py_ssize_t stop, double* scratch) noexcept nogil:
        cdef Matrix source = self.source, out = self.out
        cdef Py_ssize_t i, j, c, last, n_grouped = source.d & ~7 if out.column_step == 1 else 0
        if out.column_step == source.column_step == 1 and out.row_step == source.row_step == out.d:
            memcpy(address(&out, first, 0), address(&source, first, 0),
                   (stop - first) * out.d * item_size(out.single))
            return
        while first < stop:
            last = min(first + TRANSPOSED_ROWS, stop)
            for j in range(0, n_grouped, 8):  # long rows are far apart, so fill a line at a time
                for i in range(first, last):
                    for c in range(j, j + 8):
                        assign(&out, i, c, value(&source, i, c))
            for j in range(n_grouped, source.d):
                for i in range(first, last):
                    assign(&out, i, j, value(&source, i, j))
            first = last

    cdef void put(self, Py_ssize_t i, const double* point) noexcept nogil:
        cdef Matrix out = self.out
        cdef Py_ssize_t j
        for j in range(out.d):
            assign(&out, i, j, point[j])
        if not tiles.largest_magnitude(point, self.source.d, False) <= self.limit:
            self.is_beyond = True


cdef inline double sum_of(const double* values, Py_ssize_t d, bint squared) noexcept nogil:
    """Return the sum of d values or of their squares, in the canonical order."""
    cdef double[8] sums
    cdef Py_ssize_t j, c
    for c in range(8):
        sums[c] = 0
    for j in range(d >> 3):
        for c in range(8):
            sums[c] += values[8 * j + c] * (values[8 * j + c] if squared else 1)
    for j in range(d & ~7, d):
        sums[j & 7] += values[j] * (values[j] if squared else 1)
    for c in range(1, 8):
        sums[0] += sums[c]
    return sums[0]


cdef class Directions(Copy):
    """Unit vectors, with one more column that is 1 for a zero row and otherwise 0.

    Or else the terms from which `decode_row` gives those same vectors: a row's largest magnitude,
    one over the length of its quotients by that, and the two parts of any mean that it loses.
    Dividing first keeps squares in range, and gives exact multiples of a row the same direction.
    """

    cdef bint as_terms
    cdef bint is_centred  # whether a row first loses its mean, which makes a constant one exactly 0
    cdef bint is_shares  # whether its length is the sum of its values
    cdef const double* roots  # of the columns' weights, or NULL
    cdef Py_ssize_t heaviest  # the column of the greatest weight
    cdef double total_weight

    cdef void write(self, Py_ssize_t first, Py_ssize_t stop, double* scratch) noexcept nogil:
        cdef Matrix source = self.source, out = self.out
        cdef Py_ssize_t i, j, d = source.d
        cdef double[4] terms
        cdef double* moved = scratch + self.scratch_step // 2
        cdef double factor
        cdef bint is_moved = self.is_centred or self.roots != NULL
        cdef bint single = source.single and not is_moved
        cdef StoredRows row = StoredRows(source, moved, &terms[0], NULL, d, 0, 2,
                                         FLOAT32 if single else FLOAT64)
        source.column_step = 1  # as a constant, which lets the compiler use vectors
        for i in range(first, stop):
            if is_moved:
                read_row(&source, i, moved)
            else:
                row.values = address(&source, i, 0)
            if self.is_centred:
                terms[2], terms[3] = self.centre(moved)
            for j in range(d if self.roots != NULL else 0):
                moved[j] *= self.roots[j]
            terms[0], terms[1] = tiles.largest_magnitude(row.values, d, single), 1
            tiles.decode_row(&row, 0, scratch)
            factor = sum_of(scratch, d, False) if self.is_shares else sqrt(sum_of(scratch, d, True))
            terms[1] = factor = 1 / (factor or 1)
            if self.as_terms:
                for j in range(out.d):
                    assign(&out, i, j, terms[j])
            else:
                for j in range(d):
                    assign(&out, i, j, scratch[j] * factor)
                assign(&out, i, d, terms[0] == 0)

    cdef (double, double) centre(self, double* row) noexcept nogil:
        """Subtract one of a row's own values and then the mean of what is left; return both."""
        cdef Py_ssize_t j, d = self.source.d
        cdef double start = row[self.heaviest], mean = 0
        for j in range(d):
            row[j] -= start
        if self.roots == NULL:
            mean = sum_of(row, d, False) / d
        for j in range(d if self.roots != NULL else 0):
            mean += row[j] * (self.roots[j] * self.roots[j] / self.total_weight)
        for j in range(d):
            row[j] -= mean
        return start, mean


cdef class Scaled(Copy):
    """Rows times a factor for each column."""

    cdef const double* factors

    cdef void write(self, Py_ssize_t first, Py_ssize_t stop, double* scratch) noexcept nogil:
        cdef Matrix source = self.source
        cdef const double* factors = self.factors
        cdef Py_ssize_t i, j
        source.column_step = 1
        for i in range(first, stop):
            for j in range(source.d):
                scratch[j] = value(&source, i, j) * factors[j]
            self.put(i, scratch)


cdef class Mapped(Copy):
    """Each row's products with the rows of a (d, d) matrix.

    The tile fuses nothing, so a row gets the same bits in any batch and on any instruction set.
    """

    cdef Norm products
    cdef void* panels

    cdef void write(self, Py_ssize_t first, Py_ssize_t stop, double* scratch) noexcept nogil:
        cdef Py_ssize_t r, d = self.source.d, step = round_up(d, MAX_PANEL_WIDTH)
        cdef double* points = scratch + MAX_TILE_ROWS * step
        while first < stop:
            tiles.direct_keys(&self.products, False,
                              tile_of_rows(&self.source, first, False, scratch), self.panels, d, d,
                              points, step)
            for r in range(min(tiles.tile_rows, stop - first)):
                self.put(first + r, points + r * step)
            first += tiles.tile_rows


cdef class Wrapped(Copy):
    """Rows moved into a periodic box, and then times a factor for each column."""

    cdef const double[:, :] operand  # for each column: its size, or 0 if open, and its factor

    cdef void write(self, Py_ssize_t first, Py_ssize_t stop, double* scratch) noexcept nogil:
        cdef Matrix source = self.source, out = self.out
        cdef Py_ssize_t i, j
        cdef double x, size
        for i in range(first, stop):
            for j in range(source.d):
                x, size = value(&source, i, j), self.operand[j, 0]
                if size > 0 and not 0 < x < size:
                    x = x if -size < x < size else fmod(x, size)
                    x = x + size if x <= 0 else x
                    x = x if x < size else 0
                x *= self.operand[j, 1]
                assign(&out, i, j, x)
                if not -self.limit <= x <= self.limit:
                    self.is_beyond = True


cdef class Sphere(Copy):
    """Unit vectors for pairs of latitude and longitude."""

    cdef double to_radians

    cdef void write(self, Py_ssize_t first, Py_ssize_t stop, double* scratch) noexcept nogil:
        cdef double latitude, longitude
        cdef Py_ssize_t i
        for i in range(first, stop):
            latitude = value(&self.source, i, 0) * self.to_radians
            longitude = value(&self.source, i, 1) * self.to_radians
            assign(&self.out, i, 0, cos(latitude) * cos(longitude))
            assign(&self.out, i, 1, cos(latitude) * sin(longitude))
            assign(&self.out, i, 2, sin(latitude))


def embed(cnp.ndarray values, str embedding, cnp.ndarray out, Team team, cnp.ndarray operand=None,
          double limit=INFINITY, bint as_terms=False):
    """Write the points that stand for C-contiguous (n, d) `values` into the n rows of `out`.

    `out` is (n, d + 1) for directions, (n, 3) for latitudes and longitudes, and otherwise (n, d).
    With no `embedding` it takes a copy, of values in any order. It may be stored by row or by
    column. Or it takes, `as_terms`, what `StoredPoints` needs beside the values. Return whether a
    float64 `operand` keeps the points within the `limit`.
    """
    cdef Copy job
    cdef Directions directions
    cdef Mapped mapped
    cdef Py_ssize_t d = cnp.PyArray_DIM(values, 1), n_scratch = round_up(d, 16)
    cdef double nanoseconds_per_value = 2
    if embedding in ("directions", "centred_directions", "shares"):
        job = directions = Directions()
        n_scratch = 2 * round_up(d + 1, 16)
        directions.is_centred = embedding == "centred_directions"
        directions.is_shares, directions.as_terms = embedding == "shares", as_terms
        if operand is not None:
            directions.hold_array(&directions.roots, operand)
            directions.heaviest = operand.argmax()
            directions.total_weight = sum_of(directions.roots, d, True) or 1
    elif embedding == "scaled":
        job = Scaled()
        job.hold_array(&(<Scaled>job).factors, operand)
    elif embedding == "mapped":
        job = mapped = Mapped()
        mapped.products.kind, n_scratch = PRODUCT, 2 * MAX_TILE_ROWS * round_up(d, MAX_PANEL_WIDTH)
        mapped.panels = job.allocate(round_up(d, MAX_PANEL_WIDTH) * d * sizeof(double))
        job.hold_matrix(&job.source, operand)
        tiles.pack_panels(&job.source, 0, d, False, mapped.panels)
        nanoseconds_per_value += 0.05 * d
    elif embedding == "wrapped":
        job = Wrapped()
        (<Wrapped>job).operand = operand
    elif embedding == "radians" or embedding == "degrees":
        job = Sphere()
        (<Sphere>job).to_radians = M_PI / 180 if embedding == "degrees" else 1
        nanoseconds_per_value = 20
    elif embedding is None:
        job, nanoseconds_per_value = Copy(), 0.5
    else:
        raise ValueError(f"There is no embedding named {embedding!r}.")
    job.limit, job.scratch_step = limit, 0 if embedding is None else n_scratch
    job.hold_matrix(&job.source, values)
    job.hold_matrix(&job.out, out)
    job.task_rows = ceil_div(<Py_ssize_t>(TASK_VALUES / 2 / nanoseconds_per_value), job.source.d)
    cdef int n_workers = team.workers(nanoseconds_per_value * job.source.n * job.source.d)
    job.scratch = <double*>job.allocate(n_workers * job.scratch_step * sizeof(double))
    team.run(job, ceil_div(job.source.n, job.task_rows), n_workers)
    return not job.is_beyond
