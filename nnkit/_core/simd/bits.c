/* Counting the bits that packed rows have in common.
 *
 * A few queries meet the rows as they are. For more, the rows are sliced: each column of a panel
 * becomes a cache line, with a bit for each point. A query then adds up only the columns that it
 * has set, by carry-save adders (Harley and Seal), into counters that are sliced alike. */
#include "vector.h"

/* Expands `call(n_words, ...)` with the common widths as constants. */
#define FOR_WORDS(n_words, call, ...)             \
    ((n_words) == 1    ? call(1, __VA_ARGS__)     \
     : (n_words) == 2  ? call(2, __VA_ARGS__)     \
     : (n_words) == 3  ? call(3, __VA_ARGS__)     \
     : (n_words) == 4  ? call(4, __VA_ARGS__)     \
     : (n_words) == 6  ? call(6, __VA_ARGS__)     \
     : (n_words) == 8  ? call(8, __VA_ARGS__)     \
     : (n_words) == 16 ? call(16, __VA_ARGS__)    \
                       : call(n_words, __VA_ARGS__))

/* Vectors must be summed across lanes, so short rows are faster a word at a time. */
#ifdef __POPCNT__
enum { LEAST_VECTOR_WORDS = 12 };
#else
enum { LEAST_VECTOR_WORDS = LANES64 };
#endif

/* Returns the bits that two rows have in `common`, or else those in which they differ. */
INLINE int64_t count_pair(ptrdiff_t n_words, const uint64_t *a, const uint64_t *b, int common)
{
    int64_t total = 0;
    ptrdiff_t w = 0;
    if (n_words >= LEAST_VECTOR_WORDS) {
        u64v totals = {0};
        _Pragma("GCC unroll 4") for (; w + LANES64 <= n_words; w += LANES64) {
            u64v x = (u64v)load_i64(a + w), y = (u64v)load_i64(b + w);
            totals += count_ones(common ? x & y : x ^ y);
        }
        UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
            totals += (u64v)swap_lanes((f64v)totals, gap);
        total = totals[0];
    }
    _Pragma("GCC unroll 8") for (; w < n_words; w++)
        total += __builtin_popcountll(common ? a[w] & b[w] : a[w] ^ b[w]);
    return total;
}

INLINE void count_listed(ptrdiff_t n_words, const uint64_t *query, const Matrix *data,
                         const int64_t *points, ptrdiff_t n, int32_t *differing, int32_t *common)
{
    for (ptrdiff_t i = 0; i < n; i++) {
        const uint64_t *row = (const uint64_t *)data->data + points[i] * data->row_step;
        differing[i] = count_pair(n_words, query, row, 0);
        if (common)
            common[i] = count_pair(n_words, query, row, 1);
    }
}

static void count_bit_pairs(const uint64_t *query, const Matrix *data, const int64_t *points,
                            ptrdiff_t n, int32_t *differing, int32_t *common)
{
    FOR_WORDS(data->d, count_listed, query, data, points, n, differing, common);
}

INLINE void sift_words(ptrdiff_t n_words, const BitQuery *query, const uint64_t *rows, ptrdiff_t n,
                       int is_half, uint64_t *restrict found)
{
    /* With a slope of a half, the line limits only the bits that differ. */
    const int64_t slope = query->slope, own = query->count, least = query->least;
    const int64_t most_differing = (own * slope - least) >> (SLOPE_BITS - 1);
    /* A row has at least the bits in common, so most rows need not be counted. */
    const int64_t fewest_common = (least - 1) / ((1 << SLOPE_BITS) - slope) + (least > 0);
    for (ptrdiff_t i = 0; i < n; i++) {
        const uint64_t *row = rows + i * n_words;
        int64_t count = count_pair(n_words, query->words, row, !is_half);
        if (__builtin_expect(is_half ? count > most_differing : count < fewest_common, 1))
            continue;
        if (is_half || count << SLOPE_BITS >= slope * count_pair(n_words, row, row, 1) + least)
            found[i >> 6] |= (uint64_t)1 << (i & 63);
    }
}

static void sift_bit_rows(const BitQuery *query, const Matrix *rows, uint64_t *found)
{
    memset(found, 0, SLICE_POINTS / 8);
    if (query->slope == 1 << (SLOPE_BITS - 1))
        FOR_WORDS(rows->d, sift_words, query, rows->data, rows->n, 1, found);
    else
        FOR_WORDS(rows->d, sift_words, query, rows->data, rows->n, 0, found);
}

enum { SLICE_WORDS = SLICE_POINTS / 64, SLICE_VECTORS = SLICE_WORDS / LANES64 };
#define EACH_VECTOR UNROLL for (int v = 0; v < SLICE_VECTORS; v++)

typedef struct {
    u64v part[SLICE_VECTORS];
} Slice;

/* Three of the six rounds that transpose 64 by 64 bits in each lane, on slices `gap` apart. */
INLINE void transpose_eight(Slice *slices, int gap)
{
    EACH_VECTOR {
        u64v x[8];
        UNROLL for (int i = 0; i < 8; i++)
            x[i] = slices[i * gap].part[v];
        UNROLL for (int bit = 1; bit < 8; bit *= 2)
            UNROLL for (int i = 0; i < 8; i++) {
                if (i & bit)
                    continue;
                const int shift = bit * gap;
                const uint64_t lower = UINT64_MAX / (((uint64_t)1 << shift) + 1);
                u64v moved = (x[i] >> shift ^ x[i | bit]) & lower;
                x[i] ^= moved << shift, x[i | bit] ^= moved;
            }
        UNROLL for (int i = 0; i < 8; i++)
            slices[i * gap].part[v] = x[i];
    }
}

/* Slice i of 64 holds a word of each of the points i, 64 + i and on. It becomes their bit i. */
static void transpose_words(Slice *slices)
{
    for (int i = 0; i < 8; i++)
        transpose_eight(slices + i, 8);
    for (int i = 0; i < 8; i++)
        transpose_eight(slices + 8 * i, 1);
}

/* Adds a and b to `sum`, and returns the carry. */
INLINE u64v add_bits(u64v *sum, u64v a, u64v b)
{
    u64v odd = a ^ b, carry = (odd & *sum) | (~odd & a);
    *sum ^= odd;
    return carry;
}

static void slice_bits(const Matrix *rows, BitPanel *panel)
{
    const ptrdiff_t n_words = rows->d;
    const uint64_t *row[SLICE_POINTS]; /* the last one fills any gap */
    int32_t *counts = panel->counts, fewest = INT32_MAX, most = 0;
    for (ptrdiff_t i = 0; i < SLICE_POINTS; i++) {
        row[i] = (const uint64_t *)rows->data + (i < rows->n ? i : rows->n - 1) * n_words;
        counts[i] = count_pair(n_words, row[i], row[i], 1);
        fewest = counts[i] < fewest ? counts[i] : fewest;
        most = counts[i] > most ? counts[i] : most;
    }
    panel->fewest = fewest, panel->most = most;

    Slice *columns = panel->columns, gaps[64];
    for (ptrdiff_t w = 0; w < n_words; w += 8) { /* a cache line of each row */
        const ptrdiff_t stop = w + 8 < n_words ? w + 8 : n_words;
        for (int i = 0; i < 64; i++)
            for (ptrdiff_t j = w; j < stop; j++)
                UNROLL for (int lane = 0; lane < SLICE_WORDS; lane++)
                    memcpy((uint64_t *)(columns + 64 * j + i) + lane, row[64 * lane + i] + j, 8);
        for (ptrdiff_t j = w; j < stop; j++)
            transpose_words(columns + 64 * j);
    }
    memset(columns + 64 * n_words, 0, sizeof(Slice));

    for (int i = 0; i < 64; i++)
        UNROLL for (int lane = 0; lane < SLICE_WORDS; lane++)
            gaps[i].part[lane / LANES64][lane % LANES64] = most - counts[64 * lane + i];
    transpose_words(gaps);
    Slice(*starts)[START_PLANES] = panel->starts;
    memset(starts[0], 0, sizeof starts[0]);
    for (int level = 1; level < N_SLOPES; level++)
        EACH_VECTOR {
            u64v carry = {0};
            for (int p = 0; p < START_PLANES; p++) {
                u64v sum = carry;
                carry = add_bits(&sum, starts[level - 1][p].part[v], gaps[p].part[v]);
                starts[level][p].part[v] = sum;
            }
        }
}

/* Each of these adds so many listed columns to the low planes of counters, and gives the carry. */
INLINE Slice add_2(Slice *planes, const char *columns, const uint32_t *listed)
{
    const Slice *a = (const Slice *)(columns + listed[0]);
    const Slice *b = (const Slice *)(columns + listed[1]);
    Slice carry;
    EACH_VECTOR carry.part[v] = add_bits(&planes[0].part[v], a->part[v], b->part[v]);
    return carry;
}

#define ADDER(name, add_half, half, plane)                                                      \
    INLINE Slice name(Slice *planes, const char *columns, const uint32_t *listed)               \
    {                                                                                           \
        Slice a = add_half(planes, columns, listed);                                            \
        Slice b = add_half(planes, columns, listed + half), carry;                              \
        EACH_VECTOR carry.part[v] = add_bits(&planes[plane].part[v], a.part[v], b.part[v]);     \
        return carry;                                                                           \
    }
ADDER(add_4, add_2, 2, 1)
ADDER(add_8, add_4, 4, 2)
ADDER(add_16, add_8, 8, 3)

enum { LOW = 4 }; /* planes of a counter that stay in registers */

/* Adds a query's columns to counters that begin at `start`. Returns their high planes. */
INLINE const Slice *add_columns(const BitQuery *query, const BitPanel *panel, const Slice *start,
                                Slice *low, Slice *high, int n_high)
{
    const Slice *before = start + LOW;
    UNROLL for (int p = 0; p < LOW; p++)
        EACH_VECTOR low[p].part[v] = start[p].part[v];
    for (ptrdiff_t i = 0; i < query->count; i += SLICE_GROUP, before = high) {
        Slice carry = add_16(low, panel->columns, query->columns + i);
        for (int p = 0; p < n_high; p++)
            EACH_VECTOR {
                u64v plane = before[p].part[v];
                high[p].part[v] = plane ^ carry.part[v], carry.part[v] &= plane;
            }
    }
    return before;
}

INLINE int count_high_planes(int64_t highest)
{
    return 64 - __builtin_clzll(highest | 1 << LOW) - LOW;
}

static void count_slices(const BitQuery *query, const BitPanel *panel, int32_t *differing,
                         int32_t *common)
{
    static const int32_t powers[32] = {
#define FOUR(p) 1u << p, 2u << p, 4u << p, 8u << p
        FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28),
#undef FOUR
    };
    enum { VECTORS = 32 / LANES32 };
    const int32_t own = query->count;
    const int n_high = count_high_planes(own);
    Slice low[LOW], planes[START_PLANES];
    const Slice *high = add_columns(query, panel, panel->starts, low, planes + LOW, n_high);
    if (high != planes + LOW)
        memset(planes + LOW, 0, n_high * sizeof(Slice));
    UNROLL for (int p = 0; p < LOW; p++)
        EACH_VECTOR planes[p].part[v] = low[p].part[v];
    for (int first = 0; first < SLICE_POINTS; first += 32) {
        i32v totals[VECTORS] = {0};
        for (int p = LOW + n_high - 1; p >= 0; p--) {
            int32_t word;
            memcpy(&word, (const char *)(planes + p) + first / 8, sizeof word);
            UNROLL for (int v = 0; v < VECTORS; v++) {
                i32v own_bits = load_i32(powers + v * LANES32);
                totals[v] += totals[v] - ((word & own_bits) == own_bits);
            }
        }
        UNROLL for (int v = 0; v < VECTORS; v++) {
            const int at = first + v * LANES32;
            store32(common + at, (f32v)totals[v]);
            store32(differing + at, (f32v)(own + load_i32(panel->counts + at) - 2 * totals[v]));
        }
    }
}

/* Takes one more plane, from the lowest up, into whether counters reach `needed`. */
INLINE void compare_plane(Slice *reached, const Slice *plane, int64_t needed, int p)
{
    const uint64_t spare = (needed >> p & 1) - 1;
    EACH_VECTOR reached->part[v] =
        (reached->part[v] & plane->part[v]) | ((reached->part[v] | plane->part[v]) & spare);
}

static void sift_slices(const BitQuery *query, const BitPanel *panel, uint64_t *found)
{
    /* A point's counter starts from slope * (most - count), so that all need the same total. The
     * slope is rounded down to a level, and the rest of it is taken at the fewest bits. */
    enum { FINE = SLOPE_BITS - LEVEL_BITS };
    const int64_t level = query->slope >> FINE, rest = query->slope - (level << FINE);
    const int64_t total = (level << FINE) * panel->most + rest * panel->fewest + query->least;
    const int64_t needed = (total + (1 << FINE) - 1) >> SLOPE_BITS; /* counters round down too */
    const int64_t highest = query->count + (level * (panel->most - panel->fewest) >> LEVEL_BITS);
    if (needed <= 0 || needed > highest) {
        memset(found, needed <= 0 ? 0xff : 0, SLICE_POINTS / 8);
        return;
    }
    const int n_high = count_high_planes(highest);
    const Slice *start = (const Slice *)panel->starts + level * START_PLANES + LEVEL_BITS;
    Slice low[LOW], scratch[START_PLANES], reached;
    const Slice *high = add_columns(query, panel, start, low, scratch, n_high);
    EACH_VECTOR reached.part[v] = ~(u64v){0};
    UNROLL for (int p = 0; p < LOW; p++)
        compare_plane(&reached, low + p, needed, p);
    for (int p = 0; p < n_high; p++)
        compare_plane(&reached, high + p, needed, LOW + p);
    memcpy(found, &reached, sizeof reached);
}
