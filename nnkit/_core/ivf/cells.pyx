"""The space that an inverted file lives in, and its cells of coded residuals."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t

from nnkit._core.runtime.matrix cimport part, value
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    MIX_ALIGNMENT, PANEL_SLOTS, SUM_SQUARES, VECTOR_PAD, Codes, Matrix, PanelHead, RowHead,
)

cnp.import_array()

SLOTS = PANEL_SLOTS

cdef enum:
    TASK_VALUES = 1 << 17

# Coordinates are clipped here, so that no square overflows. The bulk of them are below 1.
cdef float FARTHEST = 2.0 ** 40
# How much a second cell is penalised for erring in the same direction as the first.
cdef double PARALLEL_PENALTY = 1.5


def mixed_width(Py_ssize_t d):
    """Return the number of mixed coordinates for d columns."""
    return round_up(d, MIX_ALIGNMENT)


def panel_bytes(Py_ssize_t width, int n_planes):
    """Return the size of a panel, for this many mixed coordinates and bits for each."""
    return sizeof(PanelHead) + PANEL_SLOTS * width * n_planes // 8


def row_bytes(Py_ssize_t width):
    """Return the size of a row's finer codes."""
    return sizeof(RowHead) + width


@cython.final
cdef class Mixer(Arena):
    """Turns points into float32 rows that have the same distances, in units, and no odd column.

    It subtracts the (d,) `origin` from a point's first d coordinates, scales by `unit`, and rotates
    as the (mixed_width(d),) float32 `signs` say. A `length` above 0 is given to each query first.
    """

    def __init__(self, cnp.ndarray origin, double unit, cnp.ndarray signs, double length):
        self.origin, self.unit, self.signs, self.length = origin, unit, signs, length
        self.d, self.width, self.frame.unit = len(origin), len(signs), unit
        self.hold_array(&self.frame.centre, origin)
        self.hold_array(&self.flips, signs)
        self.hold_array(&self.identity.centre, np.zeros(self.width))
        self.identity.unit = 1

    def mix(self, cnp.ndarray points, Team team):
        """Return the (n, width) rows for n C-contiguous points."""
        cdef Mixing job = Mixing()
        cdef int n_workers = team.workers(2.0 * len(points) * self.width)
        job.mixer, job.task_rows = self, ceil_div(TASK_VALUES, self.width)
        job.hold_matrix(&job.points, points)
        job.out = out = np.empty((len(points), self.width), np.float32)
        job.scratch = np.empty((n_workers, self.width + MIX_ALIGNMENT), np.float32)
        team.run(job, ceil_div(len(points), job.task_rows), n_workers)
        return out

    cdef void write(self, const Matrix* points, Py_ssize_t i, bint is_query, float* out,
                    float* scratch) noexcept nogil:
        cdef Matrix source = part(points, i, 1, 0, self.d)
        cdef Matrix row = Matrix(out, 1, self.d, self.width, 1, True)
        cdef double square = 0, factor
        cdef Py_ssize_t j
        if is_query and self.length > 0:
            for j in range(self.d):
                square += value(&source, 0, j) * value(&source, 0, j)
            factor = self.length / sqrt(square) if square > 0 else INFINITY
            for j in range(self.d):
                out[j] = (value(&source, 0, j) * factor - self.frame.centre[j]) * self.unit
        else:
            tiles.centre_rows(&self.frame, &source, &row)
        for j in range(self.d, self.width):
            out[j] = 0
        if not tiles.largest_magnitude(out, self.width, True) <= FARTHEST:
            for j in range(self.d):
                out[j] = max(out[j], -FARTHEST) if out[j] < FARTHEST else FARTHEST
        tiles.mix_row(out, self.flips, self.width, scratch)

    cdef void quantise(self, const float* mixed, const Codes* codes, float* scratch) noexcept nogil:
        cdef Matrix row = Matrix(<void*>mixed, 1, self.width, self.width, 1, True)
        tiles.quantise(&self.identity, &row, 0, codes, 0, scratch)

    def code_rows(self, mixed, offsets, out, Team team):
        """Write the finer codes of (m, width) rows into (m, row_bytes(width)) bytes.

        A row's float32 `offsets` entry is added to its estimates.
        """
        cdef RowCoding job = RowCoding()
        cdef int n_workers = team.workers(mixed.size)
        job.mixer, job.mixed, job.offsets, job.out = self, mixed, offsets, out
        job.scratch = np.empty((n_workers, self.width + MIX_ALIGNMENT), np.float32)
        job.task_rows = ceil_div(TASK_VALUES, self.width)
        team.run(job, ceil_div(len(mixed), job.task_rows), n_workers)


@cython.final
cdef class RowCoding(Job):
    cdef Mixer mixer
    cdef const float[:, ::1] mixed
    cdef const float[::1] offsets
    cdef uint8_t[:, ::1] out
    cdef float[:, ::1] scratch
    cdef Py_ssize_t task_rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i
        cdef RowHead* head
        cdef Codes codes
        cdef float error
        cdef int32_t start
        for i in range(task * self.task_rows, min((task + 1) * self.task_rows, self.out.shape[0])):
            head = <RowHead*>&self.out[i, 0]
            codes = Codes(<uint8_t*>(head + 1), &head.scale, &head.square, &error, &start,
                          self.mixer.width // 4, 1, 127, tiles.code_bias, NULL)
            self.mixer.quantise(&self.mixed[i, 0], &codes, &self.scratch[worker, 0])
            head.square += self.offsets[i] if error < INFINITY else INFINITY
        return False


@cython.final
cdef class Mixing(Job):
    cdef Mixer mixer
    cdef Matrix points
    cdef float[:, ::1] out, scratch
    cdef Py_ssize_t task_rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(task * self.task_rows, min((task + 1) * self.task_rows, self.points.n)):
            self.mixer.write(&self.points, i, False, &self.out[i, 0], &self.scratch[worker, 0])
        return False


@cython.final
cdef class Cells(Arena):
    """C cells, with float32 `centres` of shape (C, width) and (C,) `sizes`, in slots.

    `panels` is bytes, of shape (n_panels, panel_bytes(width, n_planes)). Cell c fills those that
    the int32 `directory` lists from `starts[c]` to `starts[c + 1]`, in order.
    """

    def __init__(self, centres, sizes, starts, directory, panels):
        self.centres, self.sizes, self.starts = centres, sizes, starts
        self.directory, self.panels = directory, panels
        self.n, self.width, self.panel_bytes = len(centres), centres.shape[1], panels.shape[1]
        self.n_planes = 8 * (self.panel_bytes - sizeof(PanelHead)) // (PANEL_SLOTS * self.width)
        self.hold_array(&self.middles, centres)
        self.hold_array(&self.counts, sizes)
        self.hold_array(&self.firsts, starts)
        self.hold_array(&self.listed, directory)
        self.hold_array(&self.bytes, panels)

    def write(self, mixed, offsets, Py_ssize_t first_row, homes, int64_t[::1] filled, Team team):
        """Code (m, width) rows, numbered from `first_row`, into the cells that `homes` lists.

        That is (m, copies), with -1 for no cell. Each row takes the slot after the `filled` ones,
        which are counted on. Its float32 `offsets` entry is added to its estimates.
        """
        cdef Coding job = Coding()
        cdef Py_ssize_t i, c
        job.cells, job.mixed, job.offsets, job.homes = self, mixed, offsets, homes
        job.slots, job.first_row = np.empty(homes.shape, np.int64), first_row
        for i in range(job.homes.shape[0]):
            for c in range(job.homes.shape[1]):
                if job.homes[i, c] >= 0:
                    job.slots[i, c] = filled[job.homes[i, c]]
                    filled[job.homes[i, c]] += 1
        job.task_rows = ceil_div(TASK_VALUES, self.width)
        team.run(job, ceil_div(len(homes), job.task_rows), team.workers(homes.size * self.width))


@cython.final
cdef class Coding(Job):
    cdef Cells cells
    cdef const float[:, ::1] mixed
    cdef const float[::1] offsets
    cdef const int32_t[:, ::1] homes
    cdef int64_t[:, ::1] slots
    cdef Py_ssize_t first_row, task_rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, c, cell, slot, first = task * self.task_rows, width = self.cells.width
        cdef PanelHead* panel
        for i in range(first, min(first + self.task_rows, self.homes.shape[0])):
            for c in range(self.homes.shape[1]):
                cell, slot = self.homes[i, c], self.slots[i, c]
                if cell >= 0:
                    panel = panel_at(self.cells, self.cells.listed[
                        self.cells.firsts[cell] + slot // PANEL_SLOTS
                    ])
                    tiles.code_slot(&self.mixed[i, 0], self.cells.middles + cell * width, width,
                                    self.cells.n_planes, self.offsets[i], panel, slot % PANEL_SLOTS)
                    panel.row[slot % PANEL_SLOTS] = self.first_row + i
        return False


@cython.final
cdef class Homing(Job):
    cdef Matrix centres
    cdef const double[:, ::1] squares
    cdef const int64_t[:, ::1] near
    cdef int32_t[:, ::1] homes
    cdef double[:, ::1] between
    cdef Py_ssize_t task_rows

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i, j, first = task * self.task_rows, k = self.near.shape[1]
        cdef double* between = &self.between[worker, 0]
        cdef const double* squares
        cdef double product, loss, least
        for i in range(first, min(first + self.task_rows, self.near.shape[0])):
            self.homes[i, 0], squares, least = self.near[i, 0], &self.squares[i, 0], INFINITY
            if self.near[i, k - 1] < 0 or squares[0] == 0:
                continue
            tiles.row_keys(SUM_SQUARES, &self.centres, self.near[i, 0], &self.centres,
                           &self.near[i, 0] + 1, k - 1, between + 1)
            for j in range(1, k):
                product = 0.5 * (squares[0] + squares[j] - between[j])  # of the two residuals
                loss = squares[j] + PARALLEL_PENALTY * product * product / squares[0]
                if loss < least:
                    self.homes[i, 1], least = self.near[i, j], loss
        return False


def choose_homes(squares, near, cnp.ndarray centres, Team team):
    """Return two cells for each row, as (m, 2) int32, from its (m, k) nearest of the `centres`.

    `squares` has the squared distances to those. The first cell is the nearest. The second best
    serves the queries that the first would miss (SOAR; Sun and others 2023), or is -1 for a row
    that lies on its centre.
    """
    cdef Homing job = Homing()
    job.hold_matrix(&job.centres, centres)
    cdef int n_workers = team.workers(0.2 * near.size * job.centres.d)
    job.squares, job.near, job.task_rows = squares, near, ceil_div(TASK_VALUES, job.centres.d)
    job.homes = homes = np.full((len(near), 2), -1, np.int32)
    job.between = np.empty((n_workers, near.shape[1] + VECTOR_PAD))
    team.run(job, ceil_div(len(near), job.task_rows), n_workers)
    return homes
