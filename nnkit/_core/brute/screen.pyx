"""The int8 codes that screen Euclidean distances; docs/exactness.md has the proof.

The bound holds for any centre and unit, and for points of any size. They only decide how tight
it is, so they come from a sample and never need to change.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport frexp, ldexp, sqrt
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from nnkit._core.metric.direct cimport MAX_TILE_COLUMNS
from nnkit._core.metric.distance cimport Distance
from nnkit._core.runtime.team cimport Arena, Job, Team, ceil_div, round_up, tiles
from nnkit._core.runtime.tiles cimport (
    MAX_PANEL_WIDTH, ROW_ALIGNMENT, SUM_SQUARES, VECTOR_PAD, Codes, Frame, Matrix,
)

from nnkit._core.runtime.copies import first_copies
from nnkit._core.runtime.growth import with_room

cnp.import_array()

cdef enum:
    # Rows that fix the frame. Their mean is off by about a tenth of the data's spread.
    FRAME_SAMPLE = 128
    # Among fewer points, a poor frame costs less than guarding against one.
    LEAST_GUARDED_POINTS = 4096
    FAR_RADII = 16
    # Values in a task: 2 MB of codes at most, so that threads seldom fault in the same huge page.
    TASK_VALUES = 1 << 21


def can_screen(Distance distance, Py_ssize_t d):
    """Say whether points of `d` coordinates can be screened under this metric."""
    return distance.metric.norm.kind == SUM_SQUARES and d <= MAX_TILE_COLUMNS


def choose_frame(cnp.ndarray points):
    """Return a (d,) centre and a unit that suit (n, d) points, for n > 0."""
    cdef int exponent
    sample = points[::ceil_div(len(points), FRAME_SAMPLE)]
    if len(points) >= LEAST_GUARDED_POINTS:
        sample = _bulk_of(np.ascontiguousarray(sample))
    # Trimmed, so that an outlier cannot drag the centre away from everything else.
    sample = np.sort(sample, axis=0)
    sample = sample[len(sample) // 16:len(sample) - len(sample) // 16]
    frexp(np.ptp(sample[[0, len(sample) - 1]].astype(np.float64), axis=0).max(), &exponent)
    return sample.mean(axis=0, dtype=np.float64), ldexp(1, -max(exponent, -530))


cdef object _bulk_of(sample):
    """Return the distinct rows near their median, which drops even a common far-off fill value."""
    sample = sample[np.unique(first_copies(sample, Team(1)))]
    middle = np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
    radii = np.abs(sample - middle).max(axis=1)
    return sample[radii <= FAR_RADII * np.sort(radii)[len(radii) // 2]]


cdef class Screen(Arena):
    """The codes of points: in panels for sweeps or, `by_row`, for fetching one at a time.

    `centre` is (d,). `screen_rows` needs rows that are `aligned`.
    """

    def __init__(self, cnp.ndarray centre, double unit, bint by_row=False, bint aligned=True):
        cdef Py_ssize_t d = len(centre)
        self.hold_array(&self.frame.centre, centre)
        self.centre, self.frame.unit = centre, unit
        # Underflow: in the screen's float32, and in the canonical sum of squares.
        self.frame.floor = 2.0 ** -40 + sqrt(d) * 2.0 ** -536 * unit
        self.codes.n_groups = ceil_div(d, 4)
        self.codes.width, self.codes.limit = tiles.panel_width, tiles.code_limit
        if by_row:
            self.codes.n_groups = round_up(d, ROW_ALIGNMENT if aligned else 4) // 4
            self.codes.width, self.codes.limit, self.codes.bias = 1, 127, tiles.code_bias
        self.groups = np.zeros((0, 4 * self.codes.n_groups), dtype=np.uint8)
        self.terms = [np.zeros(0, dtype=np.float32)] * 4

    def write(self, cnp.ndarray points, Py_ssize_t first, Team team):
        """Quantise C-contiguous (m, d) points into the places from `first` on."""
        cdef Py_ssize_t capacity = round_up(first + len(points), MAX_PANEL_WIDTH)
        self.groups, self.terms = (with_room(self.groups, capacity),
                                   [with_room(term, capacity) for term in self.terms])
        self.hold_array(&self.codes.bytes, self.groups)
        self.hold_array(&self.codes.scale, self.terms[0])
        self.hold_array(&self.codes.square, self.terms[1])
        self.hold_array(&self.codes.error, self.terms[2])
        self.hold_array(&self.codes.start, self.terms[3])
        quantise_all(&self.frame, points, &self.codes, first, team)
        return self

    def errors(self):
        """Return how far each point may be from its code, in the data's units.

        The result is (capacity,): an entry for each point written, and then spare room.
        """
        return self.terms[2] / np.float64(self.frame.unit)


cdef Codes query_codes(Arena arena, Py_ssize_t n, Py_ssize_t d) except *:
    """Make room for the codes of n queries: unsigned, and in tiles rather than panels."""
    cdef Py_ssize_t capacity = round_up(n, tiles.tile_rows), n_groups = ceil_div(d, 4)
    cdef float* terms = <float*>arena.allocate(4 * capacity * sizeof(float))
    cdef uint8_t* groups = <uint8_t*>arena.allocate(4 * n_groups * capacity)
    cdef Py_ssize_t tile_bytes = 4 * n_groups * tiles.tile_rows
    memset(groups + 4 * n_groups * capacity - tile_bytes, 0, tile_bytes)
    return Codes(groups, terms, terms + capacity, terms + 2 * capacity,
                 <int32_t*>terms + 3 * capacity, n_groups, tiles.tile_rows, 127, tiles.code_bias)


cdef class Quantise(Job):
    cdef const Frame* frame
    cdef Matrix data
    cdef const Codes* codes
    cdef float* scratch
    cdef Py_ssize_t first, task_rows, scratch_step

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(task * self.task_rows, min((task + 1) * self.task_rows, self.data.n)):
            tiles.quantise(self.frame, &self.data, i, self.codes, self.first + i,
                           self.scratch + worker * self.scratch_step)
        return False


cdef int quantise_all(const Frame* frame, points, const Codes* codes, Py_ssize_t first,
                      Team team) except -1:
    cdef Quantise job = Quantise()
    job.hold_matrix(&job.data, points)
    cdef const Matrix* data = &job.data
    cdef int n_workers = team.workers(0.3 * data.n * (data.d + 100))
    job.frame, job.codes, job.first = frame, codes, first
    job.task_rows = round_up(
        min(ceil_div(TASK_VALUES, data.d + 100), ceil_div(data.n, 4 * n_workers)), codes.width
    )
    job.scratch_step = round_up(data.d + VECTOR_PAD, 32)
    job.scratch = <float*>job.allocate(n_workers * job.scratch_step * sizeof(float))
    return team.run(job, ceil_div(data.n, job.task_rows), n_workers)
