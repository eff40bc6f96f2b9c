"""The pairs within a radius, in a KD-tree of few coordinates.

Each small subtree gathers the points around its box, and sorts them by row. Each of its own points
then reads only those of a higher row, and finds its partners in order. They are compared in
float32, and only the few near the radius are evaluated: see docs/exactness.md.
"""

cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from nnkit._core.kdtree.boxes cimport least_key
from nnkit._core.kdtree.build cimport MAX_DEPTH, Node, Tree, TreeView
from nnkit._core.metric.distance cimport (
    Distance, DistanceView, inner_key, keyed_distance, outer_key,
)
from nnkit._core.runtime.bisect cimport count_below
from nnkit._core.runtime.hits cimport Hits
from nnkit._core.runtime.matrix cimport address, read_row, value
from nnkit._core.runtime.team cimport Job, Team, ceil_div, lowest_bit, prefetch, tiles
from nnkit._core.runtime.tiles cimport (
    LEAF_RUN, MINKOWSKI, NEAR_COLUMNS, SUM_SQUARES, VECTOR_PAD, Vicinity,
)

cdef enum:
    # Points that are gathered at once. A row whose partners come in several lots is sorted again.
    CAPACITY = 8192
    ROOM = CAPACITY + LEAF_RUN + 144  # with padding for the tiles
    # Points that share what they gather. More repay its cost better, but each has more to read.
    RUN_POINTS = 224
    TASK_RUNS = 16
    STEP_PAIRS = 1 << 20
    # The bits of a row that one pass of the sort takes, at most.
    DIGIT_BITS = 8
    MAX_PASSES = 4


cdef struct Run:
    int64_t first, n  # the slots of a small subtree, or some of a large leaf's


cdef struct Workspace:
    Vicinity vicinity
    double[2 * NEAR_COLUMNS] box
    Py_ssize_t run, n_stacked, n_gathered
    int64_t[MAX_DEPTH + 2] stack
    Run unread  # of the leaf that is being gathered
    int64_t[ROOM] slots
    uint64_t[2][ROOM] entries  # a row above a place among the gathered
    float[NEAR_COLUMNS * ROOM] gathered, ordered
    int32_t[ROOM] rows, partners
    uint64_t[(ROOM >> 6) + 1] near, sure


@cython.final
cdef class NearPairs(Job):
    """A task is some runs of slots."""

    cdef TreeView tree
    cdef DistanceView metric
    cdef Hits hits
    cdef double radius, outer
    cdef double reach, sure_reach  # lengths beyond which no pair is near, and up to which all are
    cdef int n_passes, digit_bits
    cdef Run* runs
    cdef Py_ssize_t n_runs
    cdef Workspace** spaces

    cdef void list_runs(self, Py_ssize_t at) noexcept nogil:
        cdef const Node* node = self.tree.nodes + at
        cdef Run* runs = self.runs + self.n_runs
        cdef Py_ssize_t done = 0
        if node.axis >= 0:
            self.list_runs(node.link)
            self.list_runs(node.link + 1)
            if (self.runs + self.n_runs == runs + 2 and node.count <= RUN_POINTS
                    and runs[0].first + runs[0].n == runs[1].first):
                runs[0].n, self.n_runs = node.count, self.n_runs - 1
            return
        while done < node.count:
            self.runs[self.n_runs] = Run(node.link + done, min(node.count - done, LEAF_RUN))
            self.n_runs, done = self.n_runs + 1, done + LEAF_RUN

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil:
        cdef Workspace* space = self.spaces[worker]
        cdef Py_ssize_t work = 0
        if step == 0:
            self.begin(space, task * TASK_RUNS)
        while work < STEP_PAIRS:
            work += self.gather(space)
            self.pair_off(worker, space, self.sort(space))
            work += space.n_gathered * self.runs[space.run].n
            if space.n_stacked == 0 and space.unread.n == 0:
                if space.run + 1 == min((task + 1) * TASK_RUNS, self.n_runs):
                    return False
                self.begin(space, space.run + 1)
        return True

    cdef void begin(self, Workspace* space, Py_ssize_t index) noexcept nogil:
        """Set the frame of a run, in which no point that matters has a coordinate beyond 1."""
        cdef Vicinity* frame = &space.vicinity
        cdef Run run = self.runs[index]
        cdef Py_ssize_t j, d = frame.d
        cdef double low, high, widest = 0, error = d * 2.0 ** -20
        frame.crosses = frame.wraps = False
        for j in range(d):
            tiles.column_range(address(&self.tree.points, run.first, j), run.n,
                               self.tree.points.single, &low, &high)
            space.box[j], space.box[d + j], frame.centre[j] = low, high, 0.5 * (low + high)
            frame.halves[j] = max(high - frame.centre[j], frame.centre[j] - low)
            widest = max(widest, frame.halves[j])
            if frame.periods[j] < INFINITY:
                frame.crosses |= low <= self.reach or high + self.reach >= frame.periods[j]
                frame.wraps |= frame.halves[j] + self.reach >= 0.49 * frame.periods[j]
        frame.unit = 1 / (widest + self.reach)
        for j in range(d):
            frame.halves[j] *= frame.unit
        frame.outer = self.key_of(self.reach * frame.unit + error)
        frame.inner = self.key_of(max(self.sure_reach * frame.unit - error, 0.0)) or -1
        space.run, space.stack[0], space.n_stacked, space.unread.n = index, 0, 1, 0

    cdef inline double key_of(self, double length) noexcept nogil:
        return length * length if self.metric.norm.kind == SUM_SQUARES else length

    cdef inline double length_of(self, double key) noexcept nogil:
        """Return at most a length that is beyond any distance, and has an inverse."""
        return min(sqrt(key) if self.metric.norm.kind == SUM_SQUARES else key, 1e200)

    cdef Py_ssize_t gather(self, Workspace* space) noexcept nogil:
        """Walk on, until the room is full or the tree ends. Return how many points that read."""
        cdef Py_ssize_t at, n, n_read = 0, found = 0, d = self.tree.points.d
        cdef const Node* node
        while found < CAPACITY and n_read < STEP_PAIRS:
            if space.unread.n:
                n = min(space.unread.n, LEAF_RUN)
                found += tiles.gather_near(&space.vicinity, &self.tree.points, space.unread.first,
                                           n, space.gathered + found, space.slots + found)
                space.unread, n_read = Run(space.unread.first + n, space.unread.n - n), n_read + n
                continue
            if space.n_stacked == 0:
                break
            space.n_stacked -= 1
            at = space.stack[space.n_stacked]
            node = self.tree.nodes + at
            if node.count == 0 or self.outer < least_key(
                &self.metric.norm, space.box, space.box + d, self.tree.boxes + 2 * d * at, d
            ):
                continue
            if node.axis < 0:
                space.unread = Run(node.link, node.count)
            else:
                space.stack[space.n_stacked] = node.link + 1
                space.stack[space.n_stacked + 1] = node.link
                space.n_stacked += 2
        space.n_gathered = found
        return n_read

    cdef const uint64_t* sort(self, Workspace* space) noexcept nogil:
        """Put the gathered points in order of row, by a radix sort. Return their entries."""
        cdef uint32_t[MAX_PASSES][1 << DIGIT_BITS] starts
        cdef uint64_t* entries = space.entries[0]
        cdef uint64_t* moved = space.entries[1]
        cdef uint32_t* places
        cdef const int64_t* rows = self.tree.rows
        cdef Py_ssize_t i, j, turn, n = space.n_gathered, n_passes = self.n_passes
        cdef int shift, bits = self.digit_bits
        cdef uint64_t entry, mask = (1 << bits) - 1
        cdef uint32_t total
        memset(starts, 0, n_passes * sizeof(starts[0]))
        for i in range(n):
            entry = rows[space.slots[i]]
            entries[i] = entry << 32 | i
            for turn in range(MAX_PASSES):
                if turn < n_passes:
                    starts[turn][entry & mask] += 1
                    entry >>= bits
        for turn in range(n_passes):
            places, shift, total = starts[turn], 32 + turn * bits, 0
            for i in range(1 << bits):
                places[i], total = total, total + places[i]
            for i in range(n):
                entry = entries[i]
                total = places[entry >> shift & mask]
                places[entry >> shift & mask], moved[total] = total + 1, entry
            entries, moved = moved, entries
        for i in range(n):
            space.rows[i] = entries[i] >> 32
        for j in range(self.tree.points.d):
            for i in range(n):
                space.ordered[j * ROOM + i] = space.gathered[j * ROOM + <uint32_t>entries[i]]
        return entries

    cdef void pair_off(self, int worker, Workspace* space, const uint64_t* entries) noexcept nogil:
        cdef const Vicinity* frame = &space.vicinity
        cdef Run run = self.runs[space.run]
        cdef float[NEAR_COLUMNS] query
        cdef Py_ssize_t j, slot, row, first, n
        for slot in range(run.first, run.first + run.n):
            row = self.tree.rows[slot]
            prefetch(self.hits.tally + self.tree.rows[min(slot + 4, run.first + run.n - 1)])
            first = count_below(&space.rows[0], space.n_gathered, <int32_t>(row + 1))
            n = space.n_gathered - first
            for j in range(frame.d):
                query[j] = (value(&self.tree.points, slot, j) - frame.centre[j]) * frame.unit
            if tiles.sift_near(frame, query, space.ordered + first, n, space.near, space.sure):
                self.settle(space, slot, entries + first, ceil_div(n, 64))
            n = tiles.list_marked(space.sure, (n + 63) >> 6, space.rows + first, space.partners + 2)
            space.partners[0], space.partners[1] = row, n
            self.hits.add_ascending(worker, space.partners)

    cdef void settle(self, Workspace* space, Py_ssize_t slot, const uint64_t* entries,
                     Py_ssize_t n_words) noexcept nogil:
        """Evaluate a point's doubtful pairs, and mark those within the radius as sure."""
        cdef double[NEAR_COLUMNS] query
        cdef double[1 + VECTOR_PAD] key
        cdef int64_t[1 + VECTOR_PAD] found
        cdef Py_ssize_t word, other
        cdef uint64_t bits
        read_row(&self.tree.points, slot, query)
        for word in range(n_words):
            bits = space.near[word] ^ space.sure[word]
            while bits:
                other = space.slots[<uint32_t>entries[64 * word + lowest_bit(bits)]]
                tiles.scan_leaf(&self.metric.norm, query, &self.tree.points, other, 1, INFINITY,
                                key, found)
                if self.radius >= keyed_distance(&self.metric, key[0], &self.tree.points, slot,
                                                 &self.tree.points, other):
                    space.sure[word] |= bits & -bits
                bits &= bits - 1


def suits_pairs(Tree tree, Distance distance, Py_ssize_t n_rows):
    """Say whether `near_pairs` can serve. In more coordinates, too many points are near a box."""
    return (tree.view.points.d <= NEAR_COLUMNS and distance.metric.norm.kind != MINKOWSKI
            and n_rows <= INT32_MAX)


def near_pairs(Tree tree, Distance distance, double radius, n_rows, Hits hits, Team team,
               bint verbose):
    """Give `hits` the pairs within the radius, in a tree whose rows are below `n_rows`."""
    cdef NearPairs job = NearPairs()
    cdef Vicinity frame
    cdef Py_ssize_t j, n = tree.view.nodes[0].count
    cdef int worker, n_bits = n_rows.bit_length(), n_workers = team.workers(200.0 * n)
    cdef const double* periods = distance.metric.norm.periods
    cdef double rounding = 0  # of a gap that goes round a periodic box
    job.hold(&job.tree, tree)
    job.tree, job.metric, job.hits, job.radius = tree.view, distance.metric, hits, radius
    frame.kind, frame.d, frame.step = job.metric.norm.kind, job.tree.points.d, ROOM
    for j in range(frame.d):
        frame.periods[j] = INFINITY if periods == NULL else periods[j]
        rounding += frame.periods[j] * 2.0 ** -50 if frame.periods[j] < INFINITY else 0
    job.outer = outer_key(&job.metric, radius)
    job.reach = job.length_of(job.outer) + rounding
    job.sure_reach = job.length_of(max(inner_key(&job.metric, radius), 0.0)) - rounding
    job.n_passes = ceil_div(n_bits, DIGIT_BITS)
    job.digit_bits = ceil_div(n_bits, job.n_passes)
    job.runs = <Run*>job.allocate((tree.n_nodes + n // LEAF_RUN) * sizeof(Run))
    job.list_runs(0)
    job.spaces = <Workspace**>job.allocate(n_workers * sizeof(Workspace*))
    for worker in range(n_workers):
        job.spaces[worker] = <Workspace*>job.allocate(sizeof(Workspace))
        job.spaces[worker].vicinity = frame
    hits.open(n_workers)
    job.label = "search" if verbose else None
    team.run(job, ceil_div(job.n_runs, TASK_RUNS), n_workers)
