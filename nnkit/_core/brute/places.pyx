"""Places of coded points on a few leading axes, and the points' codes in boxes of those.

A place is a short row of the vector that a point's swept codes stand for. Two points are no nearer
than their places, less both slacks; docs/exactness.md has the proof.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int32_t, uint64_t
from libc.string cimport memcpy

from nnkit._core.brute.axes cimport Axes
from nnkit._core.brute.screen cimport Screen, count_runs
from nnkit._core.runtime.spans cimport Pass, Spans
from nnkit._core.runtime.team cimport Team, ceil_div, is_set, tiles
from nnkit._core.runtime.tiles cimport MAX_SHORT_WIDTH, MAX_TILE_ROWS, VECTOR_PAD, Codes, Matrix

N_COORDINATES = PLACE_WIDTH


cdef inline Screen swept(Screen screen):
    return screen if screen.axes is None else screen.short


cdef inline Py_ssize_t in_panel(Py_ssize_t point, Py_ssize_t n_items) noexcept nogil:
    """Return where the first of a point's items is, if each panel has its points side by side."""
    cdef Py_ssize_t lane = point & (tiles.panel_width - 1)
    return (point - lane) * n_items + lane


cdef inline void decode(const Codes* codes, Py_ssize_t point, float* out) noexcept nogil:
    cdef const int8_t* group = <int8_t*>codes.bytes + 4 * in_panel(point, codes.n_groups)
    cdef int8_t[MAX_SHORT_WIDTH] row
    cdef float scale = codes.scale[point]
    cdef Py_ssize_t j
    for j in range(codes.n_groups):
        memcpy(row + 4 * j, group + 4 * j * codes.width, 4)
    for j in range(4 * codes.n_groups):
        out[j] = scale * row[j]


cdef class Decoded:
    """The vectors that the swept codes of a screen's first n points stand for, as float32 rows.

    Its `width` is theirs. They can be read only if that is within a short row's.
    """

    cdef Screen screen
    cdef Py_ssize_t n
    cdef readonly Py_ssize_t width

    def __init__(self, Screen screen, Py_ssize_t n):
        self.screen, self.n = swept(screen), n
        self.width = 4 * self.screen.codes.n_groups

    def __len__(self):
        return self.n

    def __getitem__(self, const Py_ssize_t[::1] rows):
        cdef float[:, ::1] out = self.room(len(rows), self.width)
        cdef Py_ssize_t i
        for i in range(len(rows)):
            decode(&self.screen.codes, rows[i], &out[i, 0])
        return out.base

    cdef room(self, Py_ssize_t n, Py_ssize_t width):
        if self.width > MAX_SHORT_WIDTH:
            raise SystemError("These codes are too wide to be decoded.")
        return np.empty((n, width), np.float32)

    def errors(self):
        """Return the (n,) errors of the codes, in the units of the rows."""
        return self.screen.terms[2][:self.n]


cdef class Places:
    """The float32 (n, N_COORDINATES) `coordinates` of decoded points, and their slacks.

    `axes` have no centre and a unit of 1, and number fewer than the coordinates.
    """

    def __init__(self, Decoded points, Axes axes, Team team):
        self.at = self.coordinates = points.room(points.n, PLACE_WIDTH)
        self.slacks = np.empty(points.n, np.float32)
        cdef Locate job = Locate()
        job.screen, job.axes, job.places = points.screen, axes, self
        job.cut(points.n, 50 + points.width, team)
        job.each(<Pass>job.locate)


@cython.final
cdef class Locate(Spans):
    cdef Screen screen
    cdef Axes axes
    cdef Places places

    cdef Py_ssize_t locate(self, Py_ssize_t first, Py_ssize_t stop,
                           Py_ssize_t before) noexcept nogil:
        cdef float[MAX_TILE_ROWS * MAX_SHORT_WIDTH] values, short_rows
        cdef float[4 * (MAX_SHORT_WIDTH + VECTOR_PAD)] scratch
        cdef const Codes* codes = &self.screen.codes
        cdef Py_ssize_t r, j, d = 4 * codes.n_groups, width = self.axes.projection.width
        cdef Matrix tile = Matrix(&values[0], 0, d, d, 1, True)
        while first < stop:
            tile.n = min(tiles.tile_rows, stop - first)
            for r in range(tile.n):
                decode(codes, first + r, values + r * d)
            tiles.shorten(&self.axes.frame, &self.axes.projection, &tile, short_rows,
                          &self.places.slacks[first], scratch)
            for r in range(tile.n):
                for j in range(PLACE_WIDTH - 1):
                    self.places.at[first + r, j] = short_rows[r * width + j]
                self.places.at[first + r, PLACE_WIDTH - 1] = short_rows[r * width + width - 1]
                self.places.slacks[first + r] += codes.error[first + r]
            first += tile.n
        return 0


cdef class SortedPanels(Spans):
    """A copy of the swept codes of n points, in the order of the (n,) `rows`.

    `allowed` has a bit for each row. A box holds every point that is within the slack of an allowed
    row's place.
    """

    def __init__(self, Decoded points, Places places, rows, allowed, Team team):
        cdef Py_ssize_t n_chunks = ceil_div(points.n, CHUNK_BOXES * BOX_POINTS)
        self.source, self.places = points.screen, places
        self.rows, self.allowed_rows = rows, allowed
        self.screen = Screen(self.source.centre, 1)
        self.screen.make_room(points.n)
        self.allowed = np.zeros(n_chunks * CHUNK_BOXES, np.uint64)
        self.boxes = np.empty((n_chunks * CHUNK_BOXES, 2 * PLACE_WIDTH))
        self.chunk_boxes = np.empty((n_chunks, 2 * PLACE_WIDTH))
        self.middles = np.zeros((PLACE_WIDTH, n_chunks), np.float32)
        self.cut(n_chunks, CHUNK_BOXES * BOX_POINTS * (20 + 0.5 * points.width), team)
        self.each(<Pass>self.fill)

    cdef Py_ssize_t fill(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t before) noexcept nogil:
        cdef Py_ssize_t chunk, i, size = CHUNK_BOXES * BOX_POINTS
        for chunk in range(first, stop):
            for i in range(chunk * size, min((chunk + 1) * size, self.rows.shape[0])):
                copy_point(&self.source.codes, self.rows[i], &self.screen.codes, i)
            self.enclose(chunk)
        return 0

    cdef void enclose(self, Py_ssize_t chunk) noexcept nogil:
        """Write a chunk's boxes, its allowed bits, and the mean of its places."""
        cdef Py_ssize_t b, i, j, row, n = self.rows.shape[0], n_held = 0
        cdef double[PLACE_WIDTH] sums
        cdef double* whole = &self.chunk_boxes[chunk, 0]
        cdef double* box
        cdef double slack
        for j in range(PLACE_WIDTH):
            whole[j], whole[PLACE_WIDTH + j], sums[j] = INFINITY, -INFINITY, 0
        for b in range(chunk * CHUNK_BOXES, (chunk + 1) * CHUNK_BOXES):
            box = &self.boxes[b, 0]
            for j in range(PLACE_WIDTH):
                box[j], box[PLACE_WIDTH + j] = INFINITY, -INFINITY
            for i in range(b * BOX_POINTS, min((b + 1) * BOX_POINTS, n)):
                row = self.rows[i]
                if not is_set(&self.allowed_rows[0], row):
                    continue
                self.allowed[b] |= <uint64_t>1 << (i - b * BOX_POINTS)
                slack, n_held = self.places.slacks[row], n_held + 1
                for j in range(PLACE_WIDTH):
                    box[j] = min(box[j], self.places.at[row, j] - slack)
                    box[PLACE_WIDTH + j] = max(box[PLACE_WIDTH + j], self.places.at[row, j] + slack)
                    sums[j] += self.places.at[row, j]
            for j in range(PLACE_WIDTH):
                whole[j] = min(whole[j], box[j])
                whole[PLACE_WIDTH + j] = max(whole[PLACE_WIDTH + j], box[PLACE_WIDTH + j])
        for j in range(PLACE_WIDTH):
            self.middles[j, chunk] = sums[j] / n_held if n_held else INFINITY


cdef inline void copy_point(const Codes* source, Py_ssize_t point, const Codes* out,
                            Py_ssize_t place) noexcept nogil:
    copy_items(<int32_t*>source.bytes, point, <int32_t*>out.bytes, place, source.n_groups)
    copy_items(source.run_starts, point, out.run_starts, place, count_runs(source.n_groups))
    out.scale[place], out.square[place] = source.scale[point], source.square[point]
    out.error[place], out.start[place] = source.error[point], source.start[point]


cdef inline void copy_items(const int32_t* source, Py_ssize_t point, int32_t* out, Py_ssize_t place,
                            Py_ssize_t n_items) noexcept nogil:
    cdef Py_ssize_t i, width = tiles.panel_width
    point, place = in_panel(point, n_items), in_panel(place, n_items)
    for i in range(n_items):
        out[place + i * width] = source[point + i * width]
