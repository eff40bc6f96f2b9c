"""One query's probes of the hash tables, and the chance that they have missed a neighbour.

A plane that is z standard margins from the query parts it from a point at the angle t with the
probability Phi(-z cot t), independently of the other planes. That gives the chance that such a
point is in each bucket, and so that it is in none that have been read.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from nnkit._core.lsh.tables cimport (
    BUCKET_PAD, START_MASK, HashTables, bucket_of, bucket_size, table_key,
)
from nnkit._core.runtime.team cimport prefetch, tiles
from nnkit._core.runtime.tiles cimport VECTOR_PAD, Sketch

cdef enum:
    MAX_BITS = 32
    # Buckets are ranked by sorting their costs into levels, this many to a bit.
    LEVELS_PER_BIT = 8
    N_LEVELS = 256
    # For ranking, a neighbour's odds of lying across a plane halve this often in a margin.
    SHARPNESS = 12
    # The table of Phi(-x) has this many steps to a unit of x, and in all.
    TAIL_STEPS = 32
    N_TAILS = 6 * TAIL_STEPS


cdef struct Probe:
    const uint32_t* rows  # those that have yet to be read
    uint32_t key, size
    float cost  # minus log2 of the odds that a neighbour is in this bucket
    int level


cdef struct Tail:
    float same, odds  # that a plane leaves two points on one side, and against that


cdef struct RankedBits:
    # A table's bits, the least certain first.
    double[MAX_BITS + VECTOR_PAD] margins
    int64_t[MAX_BITS + VECTOR_PAD] masks


cdef struct Probes:
    # Probe i of a table is its probe flips[2 i], with the bit of rank flips[2 i + 1] flipped.
    const int64_t* flips
    RankedBits* bits  # of each table
    Probe* probes  # the first of every table, then the second, and so on
    Probe** chosen
    float* chances
    Py_ssize_t n_tables, n_listed
    int64_t frontier  # the buckets that come before this `place` have all been read


cdef inline float rough_log2(float x) noexcept nogil:
    cdef int32_t bits
    memcpy(&bits, &x, sizeof(bits))
    return (bits - (127 << 23)) * <float>2.0 ** -23


cdef inline int64_t place(int64_t level, int64_t index) noexcept nogil:
    return level << 32 | index


cdef inline void begin_probes(Probes* self, HashTables tables, const Sketch* sketch,
                              const int32_t* products, double to_margins) noexcept nogil:
    """Start on a query, whose products with the planes are margins when scaled."""
    cdef RankedBits unsorted
    cdef const int64_t* picks
    cdef Py_ssize_t table, b
    memset(unsorted.margins, 0, sizeof(unsorted.margins))
    for table in range(self.n_tables):
        picks = &tables.picks[table, 0]
        for b in range(tables.n_bits):  # made distinct, which spares the sort its ties
            unsorted.margins[b] = (fabs(products[picks[b]]) + b / 64.0) * to_margins
            unsorted.masks[b] = 1LL << b
        tiles.sort_short(unsorted.margins, unsorted.masks, tables.n_bits, self.bits[table].margins,
                         self.bits[table].masks)
        self.probes[table].key = table_key(sketch, picks, tables.n_bits)
        self.probes[table].cost = 0
    self.n_listed = 0


cdef inline void list_probes(Probes* self, HashTables tables, Py_ssize_t n) noexcept nogil:
    """Extend each table's list to its n likeliest buckets, and look up their rows."""
    cdef Py_ssize_t table, i, rank, n_tables = self.n_tables
    cdef const uint32_t* rows
    cdef const Probe* parent
    cdef Probe* probe = self.probes + self.n_listed * n_tables
    for i in range(self.n_listed, n):
        parent, rank = self.probes + self.flips[2 * i] * n_tables, self.flips[2 * i + 1]
        for table in range(n_tables):
            if i:
                probe.key = parent[table].key ^ self.bits[table].masks[rank]
                probe.cost = parent[table].cost + SHARPNESS * self.bits[table].margins[rank]
            probe.rows = &tables.starts[table, bucket_of(probe.key, tables.n_bits,
                                                         tables.slot_bits)]
            prefetch(probe.rows)
            probe += 1
    probe = self.probes + self.n_listed * n_tables
    for _ in range(self.n_listed, n):
        for table in range(n_tables):
            rows = &tables.rows[table, 0]
            probe.size = bucket_size(probe.rows, rows)
            probe.rows = rows + (probe.rows[0] & START_MASK)
            probe += 1
    self.n_listed = max(n, self.n_listed)


cdef inline Py_ssize_t read_buckets(Probes* self, Py_ssize_t budget, bint by_row,
                                    uint32_t* out) noexcept nogil:
    """Copy out up to `budget` unread rows, likeliest bucket first, and return how many.

    With `by_row`, buckets are ranked by their chance for each row instead. That finds more for its
    budget, but makes `miss_chance` invalid: the points near a neighbour make its bucket large, so
    the order is no longer independent of where the neighbour is.
    """
    cdef Py_ssize_t i, size, copied, total = 0, last = 0, n_chosen = 0
    cdef Py_ssize_t n = self.n_listed * self.n_tables
    cdef int64_t[N_LEVELS] sizes
    cdef Probe* probe
    cdef float cost
    memset(sizes, 0, sizeof(sizes))
    for i in range(n):
        probe = self.probes + i
        cost = probe.cost + (rough_log2(probe.size + 1) if by_row else 0)
        probe.level = <int>min(LEVELS_PER_BIT * cost, N_LEVELS - 1.0)
        sizes[probe.level] += probe.size
    while sizes[last] < budget and last < N_LEVELS - 1:
        budget, last = budget - sizes[last], last + 1
    self.frontier = place(last + 1, 0)
    for i in range(n):
        self.chosen[n_chosen] = probe = self.probes + i
        n_chosen += (probe.level <= last) & (probe.size > 0)
    for i in range(n_chosen):
        prefetch(self.chosen[i].rows)
        prefetch(self.chosen[i].rows + BUCKET_PAD // 2)
        prefetch(self.chosen[i].rows + BUCKET_PAD - 1)
    for i in range(n_chosen):
        probe, copied = self.chosen[i], 0
        size = probe.size
        if probe.level == last:
            if size > budget:
                size, self.frontier = budget, min(self.frontier, place(last, probe - self.probes))
            budget -= size
        while copied < size:  # whole runs, since most buckets then need no loop
            memcpy(out + total + copied, probe.rows + copied, 4 * BUCKET_PAD)
            copied += BUCKET_PAD
        probe.rows, probe.size, total = probe.rows + size, probe.size - size, total + size
    return total


cdef inline bint is_read(const Probes* self, Py_ssize_t index) noexcept nogil:
    return place(self.probes[index].level, index) < self.frontier


cdef inline double miss_chance(Probes* self, Py_ssize_t n_bits, double cotangent,
                               const Tail* tails) noexcept nogil:
    """Return the chance that a point at this angle is in no bucket before the frontier."""
    cdef Py_ssize_t table, i, b
    cdef float[MAX_BITS] odds
    cdef float* chances = self.chances
    cdef const Tail* tail
    cdef float home, found
    cdef double missed = 1, scale = TAIL_STEPS * cotangent
    for table in range(self.n_tables):
        home, chances[0], found = 1, 1, is_read(self, table)
        for b in range(n_bits):
            tail = tails + <int>min(self.bits[table].margins[b] * scale + 0.5, N_TAILS - 1.0)
            odds[b], home = tail.odds, home * tail.same
        for i in range(1, self.n_listed):
            chances[i] = chances[self.flips[2 * i]] * odds[self.flips[2 * i + 1]]
            found += chances[i] * is_read(self, i * self.n_tables + table)
        missed *= max(1 - home * found, 0)
    return missed
