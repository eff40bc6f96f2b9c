"""Sparse points against dense centres, at the cost of the points' entries.

The centres' values in the columns that the points use are transposed, so that an entry meets all
the centres at once. Labels come from float32 products where those can tell, and then from float64.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, frexp, ldexp, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from nnkit._core.metric.distance cimport HALF, Distance, DistanceView, loosened, report
from nnkit._core.runtime.matrix cimport address, item_size, part
from nnkit._core.runtime.team cimport Job, Team, ceil_div, fetch_add, round_up, tiles
from nnkit._core.runtime.tiles cimport SUM_SQUARES, Matrix, SparseRows
from nnkit._core.sparse.rows cimport Csr, CsrRows, SparseRow, add_unrounded, marks_zero, row_of

cdef enum:
    # Columns of the centres, and points, in a task; and centres that are transposed together.
    TASK_COLUMNS = 1024
    TASK_ROWS = 32
    LINE = 8
    # The roundings in a centre's sum of squares, and in the rest of a key but for its product.
    KEY_ROUNDINGS = TASK_COLUMNS // 8 + 16
    # Reading an entry's centres in place costs about this many times as much as when transposed.
    IN_PLACE_COST = 8


cdef enum Stage:
    READING
    LABELLING
    MEASURING
    MEASURING_OWN
    SQUARING
    REFINING


cdef enum Products:
    SINGLE
    DOUBLE
    IN_PLACE  # in float64, with nothing transposed


cdef struct Centre:
    double square, length
    double high, low  # its square again, at twice float64's precision, if it `is_near` a point
    bint is_near


cdef struct Worker:
    # A task's entries, with their columns' places, and their products; and one row's in float64.
    int32_t* columns
    float* values
    void* products
    double* dots


cdef inline void transpose(const double** sources, const int32_t* columns, Py_ssize_t n,
                           double unit, cython.floating* out, Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t c, i
    for i in range(n):
        for c in range(LINE):
            out[i * step + c] = <cython.floating>(unit * sources[c][columns[i]])


cdef inline double product(SparseRow row, const double* centre) noexcept nogil:
    cdef double even = 0, odd = 0
    cdef Py_ssize_t s
    for s in range(0, row.n - 1, 2):
        even += row.values[s] * centre[row.columns[s]]
        odd += row.values[s + 1] * centre[row.columns[s + 1]]
    if row.n % 2:
        even += row.values[row.n - 1] * centre[row.columns[row.n - 1]]
    return even + odd


@cython.final
cdef class SparseCentres(Job):
    """Compares n sparse `rows` with k centres at a time, under a sum of squares."""

    cdef CsrRows rows
    cdef Csr csr
    cdef DistanceView metric
    cdef Team team
    cdef Stage stage
    cdef Products products
    cdef Matrix centres, transposed
    cdef void* buffers[2]  # for `transposed`, by its `Products`
    cdef Centre* terms
    cdef double* partial_squares  # of each task's columns, and each centre
    cdef double* zeros
    cdef int32_t* places  # of each column among those that are used, and then their number
    cdef int32_t* used
    cdef Worker* workers
    cdef double[:, ::1] distances
    cdef int64_t[::1] labels
    cdef double unit, longest  # float32 values are scaled by the one; the other is a centre's
    cdef int64_t n_doubtful
    cdef Py_ssize_t k, n_entries
    cdef bint has_squares, is_loose, is_second_try
    cdef int n_workers

    def __init__(self, CsrRows rows, Distance distance, Py_ssize_t k, Team team):
        self.rows, self.csr, self.metric = rows, rows.csr, distance.metric
        self.k, self.team, self.n_entries = k, team, rows.csr.offsets[rows.csr.n]
        self.n_workers = team.workers(self.reading_time() + (2 + 0.1 * k) * self.n_entries)
        self.terms = <Centre*>self.allocate(k * sizeof(Centre))
        self.partial_squares = <double*>self.allocate(ceil_div(self.csr.d, TASK_COLUMNS) * k * 8)
        self.zeros = <double*>memset(self.allocate(8 * TASK_COLUMNS), 0, 8 * TASK_COLUMNS)

    cdef double reading_time(self) noexcept:
        return 0.8 * round_up(self.k, LINE) * self.csr.d

    def take(self, centres):
        """Use these C-contiguous (k, d) float64 centres from now on, and return self."""
        self.hold_matrix(&self.centres, centres)
        self.has_squares = False
        return self

    def label(self, labels):
        """Write the (n,) nearest centres, or -1 where another is too close to tell. Count those."""
        self.labels, self.is_second_try = labels, False
        cdef Py_ssize_t n_left = self.multiply(LABELLING, DOUBLE if self.is_loose else SINGLE)
        if n_left and not self.is_loose:
            self.is_second_try = True
            are_few = (IN_PLACE_COST * n_left * (self.n_entries / <double>self.csr.n)
                       < self.transposed.n + self.n_entries)
            self.multiply(LABELLING, IN_PLACE if are_few else DOUBLE)
            self.is_loose = 4 * (n_left - self.n_doubtful) > self.csr.n
        return self.n_doubtful

    def measure(self):
        """Return the (n, k) distances, within 1e-12 of the true ones."""
        self.labels, self.distances = None, np.empty((self.csr.n, self.k))
        self.multiply(MEASURING, DOUBLE)
        return self.refined()

    def measure_own(self, labels):
        """Return the (n,) distances to the centres that (n,) labels name, as accurately."""
        self.labels, self.distances = labels, np.empty((self.csr.n, 1))
        self.read_centres(IN_PLACE)
        self.over_rows(MEASURING_OWN, self.team.workers(2.0 * self.n_entries))
        return self.refined().ravel()

    cdef object refined(self):
        """Take from differences the distances that products have lost to cancellation."""
        if self.n_doubtful:
            self.stage = SQUARING
            self.team.run(self, self.k, self.n_workers)
            self.over_rows(REFINING, self.n_workers)
        return self.distances.base

    cdef Py_ssize_t over_rows(self, Stage stage, int n_workers) except -1:
        """Run a stage, and return how many of its answers are in doubt."""
        self.stage, self.n_doubtful = stage, 0
        self.team.run(self, ceil_div(self.csr.n, TASK_ROWS), n_workers)
        return self.n_doubtful

    cdef Py_ssize_t multiply(self, Stage stage, Products products) except -1:
        """Do that for a stage that needs each row's products with the centres."""
        cdef Py_ssize_t size = item_size(products == SINGLE)
        cdef Py_ssize_t width = LINE if self.k <= LINE else round_up(self.k, 64 // size)
        if self.workers == NULL:
            self.place_columns()
            self.choose_unit()
            self.equip_workers()
        if products != IN_PLACE:
            if self.buffers[<int>products] == NULL:
                self.buffers[<int>products] = self.allocate(self.places[self.csr.d] * width * size)
            self.transposed = Matrix(self.buffers[<int>products], self.places[self.csr.d], self.k,
                                     width, 1, products == SINGLE)
        self.read_centres(products)
        return self.over_rows(stage, self.n_workers)

    cdef int place_columns(self) except -1:
        cdef Py_ssize_t j, d = self.csr.d
        cdef int32_t is_used, n = 0
        cdef int32_t* places = <int32_t*>memset(self.allocate(4 * (d + 1)), 0, 4 * (d + 1))
        cdef int32_t* used = <int32_t*>self.allocate(4 * (min(d, self.n_entries) + 1))
        cdef bint takes_all = self.n_entries > IN_PLACE_COST * d
        self.places, self.used = places, used
        for j in range(0 if takes_all else self.n_entries):
            places[self.csr.columns[j]] = 1
        for j in range(d):
            is_used, places[j], used[n] = places[j] | takes_all, n, j
            n += is_used
        places[d] = n
        return 0

    cdef int choose_unit(self) except -1:
        """Give a typical row a length of 2^-20, which leaves float32 room for fill values."""
        cdef int exponent
        cdef Py_ssize_t i
        sizes = [self.csr.sizes[i] for i in range(0, self.csr.n, self.csr.n // 9 + 1)]
        sizes = sorted([size for size in sizes if size] or [1])
        frexp(sqrt(sizes[len(sizes) // 2]), &exponent)
        self.unit = ldexp(1, -max(min(exponent + 20, 480), -480))
        return 0

    cdef int equip_workers(self) except -1:
        cdef Py_ssize_t i, most = 0, width = round_up(self.k, 2 * LINE)
        cdef Worker* workers = <Worker*>self.allocate(self.n_workers * sizeof(Worker))
        for i in range(ceil_div(self.csr.n, TASK_ROWS)):
            most = max(most, self.csr.offsets[min((i + 1) * TASK_ROWS, self.csr.n)]
                       - self.csr.offsets[i * TASK_ROWS])
        for i in range(min(self.n_workers, ceil_div(self.csr.n, TASK_ROWS))):
            workers[i] = Worker(
                <int32_t*>self.allocate(4 * most), <float*>self.allocate(4 * most),
                self.allocate(8 * TASK_ROWS * width), <double*>self.allocate(8 * width),
            )
        self.workers = workers
        return 0

    cdef int read_centres(self, Products products) except -1:
        """Transpose the centres for these products, and sum their squares if they are new."""
        cdef Py_ssize_t c, task, n_tasks = ceil_div(self.csr.d, TASK_COLUMNS)
        cdef double high, low
        self.stage, self.products = READING, products
        if products != IN_PLACE or not self.has_squares:
            self.team.run(self, n_tasks,
                          min(self.n_workers, self.team.workers(self.reading_time())))
        self.longest, self.has_squares = 0, True
        for c in range(self.k):
            high = low = 0
            for task in range(n_tasks):
                add_unrounded(&high, &low, self.partial_squares[task * self.k + c])
            self.terms[c] = Centre(high + low, sqrt(high + low), 0, 0, False)
            self.longest = max(self.longest, self.terms[c].length)
        return 0

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, first = task * TASK_ROWS, stop = min(first + TASK_ROWS, self.csr.n)
        cdef Py_ssize_t n_doubtful = 0
        if self.stage == READING:
            self.read(task, step * LINE)
            return (step + 1) * LINE < self.k
        if self.stage == SQUARING:
            self.square_again(task)
        elif self.stage == MEASURING_OWN:
            for i in range(first, stop):
                n_doubtful += self.store(i, self.labels[i], &self.distances[i, 0],
                                         product(row_of(&self.csr, i), self.centre(self.labels[i])))
        elif self.stage == REFINING:
            self.refine(first, stop)
        else:
            n_doubtful = self.compare(self.workers + worker, first, stop)
        if n_doubtful:
            fetch_add(&self.n_doubtful, n_doubtful)
        return False

    cdef inline const double* centre(self, Py_ssize_t c) noexcept nogil:
        return <double*>self.centres.data + c * self.centres.row_step

    cdef void read(self, Py_ssize_t task, Py_ssize_t first) noexcept nogil:
        """Read a task's columns of a line of centres. The last stands for any that would follow."""
        cdef Py_ssize_t c, j = task * TASK_COLUMNS, width = min(TASK_COLUMNS, self.csr.d - j)
        cdef Matrix origin = Matrix(self.zeros, 1, width, width, 1, False)
        cdef Matrix columns = part(&self.centres, 0, self.k, j, width)
        cdef int64_t[LINE] line
        cdef const double* sources[LINE]
        for c in range(LINE):
            line[c] = min(first + c, self.k - 1)
            sources[c] = self.centre(line[c])
        if not self.has_squares:
            tiles.row_keys(SUM_SQUARES, &origin, 0, &columns, line, min(LINE, self.k - first),
                           self.partial_squares + task * self.k + first)
        if self.products == IN_PLACE:
            return
        cdef Py_ssize_t i, place = self.places[j], n = self.places[j + width] - place
        cdef Py_ssize_t step = self.transposed.row_step
        cdef void* out = address(&self.transposed, place, first)
        if self.products == DOUBLE:
            transpose(sources, self.used + place, n, 1, <double*>out, step)
            return
        transpose(sources, self.used + place, n, self.unit, <float*>out, step)
        if self.k <= first + LINE < step:
            for i in range(n):
                memset(<float*>out + i * step + LINE, 0, LINE * sizeof(float))

    cdef Py_ssize_t compare(self, Worker* own, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i, c, k = self.k, n_doubtful = 0, step = self.transposed.row_step
        cdef double scale = 1 / (self.unit * self.unit)
        cdef double* dots = own.dots
        if self.products != IN_PLACE:
            self.multiply_rows(own, first, stop)
        for i in range(first, stop):
            if self.stage == LABELLING and self.is_second_try and self.labels[i] >= 0:
                continue
            if self.products == SINGLE:
                for c in range(k):
                    dots[c] = scale * (<float*>own.products)[(i - first) * step + c]
            elif self.products == DOUBLE:
                dots = <double*>own.products + (i - first) * step
            else:
                for c in range(k):
                    dots[c] = product(row_of(&self.csr, i), self.centre(c))
            if self.stage == LABELLING:
                self.labels[i] = self.decide(i, dots)
                n_doubtful += self.labels[i] < 0
            else:
                for c in range(k):
                    n_doubtful += self.store(i, c, &self.distances[i, c], dots[c])
        return n_doubtful

    cdef void multiply_rows(self, Worker* own, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef int64_t[TASK_ROWS + 1] offsets
        cdef Py_ssize_t s, n = stop - first, start = self.csr.offsets[first]
        cdef const double* values = self.csr.values + start
        cdef SparseRows rows = SparseRows(&offsets[0], self.csr.columns + start, values)
        cdef Matrix out = self.transposed
        cdef double unit = self.unit
        out.data, out.n = own.products, n
        for s in range(n + 1):
            offsets[s] = self.csr.offsets[first + s] - start
        if self.transposed.n < self.csr.d:
            for s in range(offsets[n]):
                own.columns[s] = self.places[rows.columns[s]]
            rows.columns = own.columns
        if self.products == SINGLE:
            for s in range(offsets[n]):
                own.values[s] = <float>(unit * values[s])
            rows.values = own.values
        memset(out.data, 0, n * out.row_step * item_size(out.single))
        tiles.multiply_sparse(&rows, 0, n, &self.transposed, 1, 0, &out)

    cdef int64_t decide(self, Py_ssize_t row, const double* dots) noexcept nogil:
        cdef double size = self.csr.sizes[row], slack = self.metric.slack, share = 0, floor = 0
        cdef double lower, least = INFINITY, rival = INFINITY
        cdef Py_ssize_t c, best = 0
        if self.products == SINGLE:
            if self.unit * max(sqrt(size), self.longest) > 2.0 ** 120 or (
                self.unit * sqrt(size) * (self.unit * self.longest) > 2.0 ** 120
            ):
                return -1
            # A product is rounded once for each entry, and twice more. The floor covers underflow.
            floor = 2.0 ** -50 / self.unit
            share = 1.01 * FLT_EPSILON * (row_of(&self.csr, row).n + 4) * (sqrt(size) + floor)
        if self.metric.report == HALF and marks_zero(&self.csr, row):
            for c in range(self.k):  # all tie but zero centres, whose product is 1
                best = c if dots[c] > dots[best] else best
            return best
        # The lower bounds leave out what is the same for every centre.
        for c in range(self.k):
            lower = (1 - slack) * self.terms[c].square - share * self.terms[c].length - 2 * dots[c]
            best = c if lower < least else best
            rival, least = min(rival, max(least, lower)), min(least, lower)
        cdef double common = (1 - slack) * size - share * floor
        cdef double error = (slack * (size + self.terms[best].square)
                             + share * (self.terms[best].length + floor))
        return best if rival + common > loosened(&self.metric, least + common + 2 * error) else -1

    cdef inline bint store(self, Py_ssize_t row, Py_ssize_t c, double* out,
                           double dot) noexcept nogil:
        """Write a distance; or write -1 and return True, if too much of its key cancels."""
        cdef double share = (row_of(&self.csr, row).n + KEY_ROUNDINGS) * (0.5 * DBL_EPSILON / 9e-13)
        cdef double total = self.csr.sizes[row] + self.terms[c].square, key = total - 2 * dot
        if key > share * total:
            out[0] = report(&self.metric, key)
            return False
        out[0] = -1
        if not self.terms[c].is_near:
            self.terms[c].is_near = True
        return True

    cdef void square_again(self, Py_ssize_t c) noexcept nogil:
        cdef const double* centre = self.centre(c)
        cdef double high = 0, low = 0
        cdef Py_ssize_t j
        for j in range(self.csr.d if self.terms[c].is_near else 0):
            add_unrounded(&high, &low, centre[j] * centre[j])
        self.terms[c].high, self.terms[c].low = high, low

    cdef void refine(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i, j
        for i in range(first, stop):
            for j in range(self.distances.shape[1]):
                if self.distances[i, j] < 0:
                    self.distances[i, j] = report(
                        &self.metric,
                        self.careful_key(i, j if self.labels is None else self.labels[i]),
                    )

    cdef double careful_key(self, Py_ssize_t i, Py_ssize_t c) noexcept nogil:
        """Return a key from differences.

        The columns that a point lacks add the centre's whole sum of squares, less its squares in
        the point's columns. That difference cancels, so it is taken at twice float64's precision.
        """
        cdef SparseRow row = row_of(&self.csr, i)
        cdef double centre, near = 0, high = 0, low = 0
        cdef Py_ssize_t s
        for s in range(row.n):
            centre = self.centre(c)[row.columns[s]]
            near += (row.values[s] - centre) * (row.values[s] - centre)
            add_unrounded(&high, &low, centre * centre)
        return near + max((self.terms[c].high - high) + (self.terms[c].low - low), 0.0)
