/* Tiles over points stored by column, with points across lanes: the KD-tree's. */
#include "minkowski.h"

/* Vectors of points whose keys are summed together, which hides the latency of the adds. */
enum { SCAN_VECTORS = VECTOR_PAD / LANES64 > 4 ? 4 : VECTOR_PAD / LANES64 };

INLINE void canonical_lanes(NormKind kind, const double *periods, const double *query,
                            const void *columns, ptrdiff_t step, ptrdiff_t d, int single,
                            f64v *keys)
{
#define EACH UNROLL for (int v = 0; v < SCAN_VECTORS; v++)
#define DIFFERENCE(j) (get_lanes(columns, (j) * step + v * LANES64, single) - query[j])
#define TERM(j) canonical_term(kind, nearest_image(DIFFERENCE(j), periods, j))
    /* Each of the eight accumulators is finished in turn, which gives the canonical bits. */
    if (d <= 8) {
        EACH keys[v] = TERM(0);
        for (ptrdiff_t j = 1; j < d; j++)
            EACH keys[v] = canonical_add(kind, keys[v], TERM(j));
        return;
    }
    EACH keys[v] = (f64v){0};
    for (int a = 0; a < 8; a++) {
        f64v sums[SCAN_VECTORS];
        EACH sums[v] = TERM(a);
        for (ptrdiff_t j = a + 8; j < d; j += 8)
            EACH sums[v] = canonical_add(kind, sums[v], TERM(j));
        EACH keys[v] = canonical_add(kind, keys[v], sums[v]);
    }
#undef TERM
#undef DIFFERENCE
#undef EACH
}

INLINE ptrdiff_t scan_lanes(NormKind kind, int single, const double *periods, double p,
                            const double *query, const Matrix *points, ptrdiff_t first,
                            ptrdiff_t n, double bound, double *restrict keys,
                            int64_t *restrict slots)
{
    const ptrdiff_t step = points->column_step, d = points->d;
    /* Starting on a vector's boundary keeps each load within one cache line. */
    const ptrdiff_t skip = first % LANES64, stop = skip + n;
    const void *data = element(points->data, first - skip, single);

    /* All the keys come first. Most leaves then end here, and in the others no load has to
     * wait for a store whose address depends on a key. */
    f64v all[(LEAF_RUN + LANES64 + VECTOR_PAD) / LANES64], least = splat64(INFINITY);
    for (ptrdiff_t i = 0; i < stop; i += SCAN_VECTORS * LANES64) {
        f64v run[SCAN_VECTORS];
        if (kind != MINKOWSKI)
            canonical_lanes(kind, periods, query, element(data, i, single), step, d, single, run);
        UNROLL for (int v = 0; v < SCAN_VECTORS; v++) {
            if (kind == MINKOWSKI)
                run[v] = minkowski_lanes(p, periods, query, element(data, i + v * LANES64, single),
                                         step, d, single);
            all[i / LANES64 + v] = run[v];
            least = min64(least, run[v]);
        }
    }
    if (!at_most64(least, splat64(bound)))
        return 0;

    ptrdiff_t found = 0;
    unsigned live = ~0u << skip;
    for (ptrdiff_t i = 0; i < stop; i += LANES64, live = ~0u) {
        f64v key = all[i / LANES64];
        unsigned within = at_most64(key, splat64(bound)) & live & live_lanes(stop - i);
        store64(keys + found, compress(key, within));
        store64(slots + found, compress((f64v)(lane_numbers() + (first - skip + i)), within));
        found += __builtin_popcount(within);
    }
    return found;
}

#define SCAN(kind, single, periods) \
    scan_lanes(kind, single, periods, norm->p, query, points, first, n, bound, keys, slots)
#define SCAN_ANY(single, periods)                               \
    (norm->kind == MINKOWSKI ? SCAN(MINKOWSKI, single, periods) \
                             : FOR_KIND(norm->kind, SCAN, single, periods))

static ptrdiff_t scan_leaf(const Norm *norm, const double *query, const Matrix *points,
                           ptrdiff_t first, ptrdiff_t n, double bound, double *keys,
                           int64_t *slots)
{
    const double *periods = norm->periods;
    return periods ? SCAN_ANY(0, periods) : points->single ? SCAN_ANY(1, NULL) : SCAN_ANY(0, NULL);
}
#undef SCAN_ANY
#undef SCAN

INLINE void range_of(int single, const void *column, ptrdiff_t n, double *low, double *high)
{
    f64v least = splat64(get(column, 0, single)), greatest = least;
    if (n < LANES64) {
        for (ptrdiff_t i = 1; i < n; i++) {
            least = min64(least, splat64(get(column, i, single)));
            greatest = max64(greatest, splat64(get(column, i, single)));
        }
    } else {
        least = greatest = get_lanes(column, n - LANES64, single);
        for (ptrdiff_t i = 0; i < n - LANES64; i += LANES64) {
            least = min64(least, get_lanes(column, i, single));
            greatest = max64(greatest, get_lanes(column, i, single));
        }
    }
    *low = least_lane(least);
    *high = greatest_lane(greatest);
}

static void column_range(const void *column, ptrdiff_t n, int single, double *low, double *high)
{
    single ? range_of(1, column, n, low, high) : range_of(0, column, n, low, high);
}

static ptrdiff_t mark_left(const void *column, ptrdiff_t n, int single, double split,
                           ptrdiff_t ties, uint8_t *marks)
{
    ptrdiff_t n_left = 0;
    for (ptrdiff_t i = 0; i < n; i += LANES64) {
        f64v x = get_lanes(column, i, single);
        unsigned live = live_lanes(n - i), left = ~at_most64(splat64(split), x) & live;
        if (ties)
            for (unsigned equal = at_most64(x, splat64(split)) & live & ~left; equal && ties;
                 equal &= equal - 1, ties--)
                left |= equal & -equal;
        *marks++ = left;
        n_left += __builtin_popcount(left);
    }
    return n_left;
}

INLINE void partition_as(int single, void *column, ptrdiff_t n, const uint8_t *marks,
                         void *scratch)
{
    /* Marked values move down in place: a store only covers values already loaded. */
    ptrdiff_t n_left = 0, n_right = 0, i = 0;
#define MOVE(count)                                                                           \
    for (; i + count * LANES64 <= n; marks += count) {                                        \
        f64v x[count];                                                                        \
        unsigned left[count];                                                                 \
        UNROLL for (int v = 0; v < count; v++)                                                \
            x[v] = get_lanes(column, i + v * LANES64, single), left[v] = marks[v];            \
        UNROLL for (int v = 0; v < count; v++) {                                              \
            put_lanes(column, n_left, single, compress(x[v], left[v]));                       \
            put_lanes(scratch, n_right, single, compress(x[v], left[v] ^ live_lanes(LANES64))); \
            i += LANES64;                                                                     \
            n_left += __builtin_popcount(left[v]);                                            \
            n_right = i - n_left;                                                             \
        }                                                                                     \
    }
    MOVE(8) /* loads go ahead of stores that the CPU cannot yet tell apart from them */
    MOVE(1)
#undef MOVE
    /* What follows the range may be another thread's, so the tail goes one by one. */
    for (int lane = 0; i < n; i++, lane++) {
        int left = *marks >> lane & 1;
        memcpy(element(scratch, n_right, single), element(column, i, single), single ? 4 : 8);
        memmove(element(column, n_left, single), element(column, i, single), single ? 4 : 8);
        n_left += left;
        n_right += !left;
    }
    memcpy(element(column, n_left, single), scratch, n_right * (single ? 4 : 8));
}

static void partition(void *column, ptrdiff_t n, int single, const uint8_t *marks, void *scratch)
{
    if (single)
        partition_as(1, column, n, marks, scratch);
    else
        partition_as(0, column, n, marks, scratch);
}
