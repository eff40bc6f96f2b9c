/* Selection and sorting without branches on the data. */
#include "vector.h"

/* Vectors whose ranks are counted in one pass over a short list. */
enum { RANK_VECTORS = 2, RANK_RUN = RANK_VECTORS * LANES64 };

/* For the RANK_RUN values from `first`, how many of the n values are smaller. */
INLINE void count_ranks(const double *values, ptrdiff_t n, ptrdiff_t first, i64v *ranks)
{
    f64v x[RANK_VECTORS];
    UNROLL for (int v = 0; v < RANK_VECTORS; v++) {
        x[v] = load64(values + first + v * LANES64);
        ranks[v] = (i64v){0};
    }
    for (ptrdiff_t j = 0; j < n; j++)
        UNROLL for (int v = 0; v < RANK_VECTORS; v++)
            ranks[v] = count_below(ranks[v], splat64(values[j]), x[v]);
}

/* The k-th smallest value is the greatest that has fewer than k below it. */
INLINE double kth_of_short(const double *values, ptrdiff_t n, ptrdiff_t k)
{
    f64v kth = splat64(-INFINITY);
    for (ptrdiff_t i = 0; i < n; i += RANK_RUN) {
        i64v ranks[RANK_VECTORS];
        count_ranks(values, n, i, ranks);
        UNROLL for (int v = 0; v < RANK_VECTORS; v++) {
            ptrdiff_t at = i + v * LANES64;
            i64v eligible = (ranks[v] < k) & (lane_numbers() < n - at);
            kth = select64(eligible, max64(kth, load64(values + at)), kth);
        }
    }
    return greatest_lane(kth);
}

static double kth_smallest(const double *values, ptrdiff_t n, ptrdiff_t k, double *scratch)
{
    if (k == 1) {
        f64v least = splat64(INFINITY);
        for (ptrdiff_t i = 0; i < n; i += LANES64)
            least = select64(lane_numbers() < n - i, min64(least, load64(values + i)), least);
        return least_lane(least);
    }
    /* Quickselect. Scattered pivots keep sorted and periodic input from being a slow case. */
    for (uint32_t scatter = 1; n > SHORT_LIST; values = scratch) {
        double three[3];
        UNROLL for (int i = 0; i < 3; i++) {
            scatter = scatter * 747796405u + 2891336453u;
            three[i] = values[(ptrdiff_t)(scatter * 0x1p-32 * n)];
        }
        f64v a = splat64(three[0]), b = splat64(three[1]);
        f64v pivot = max64(min64(a, b), min64(max64(a, b), splat64(three[2])));

        ptrdiff_t below = 0, through = 0;
        for (ptrdiff_t i = 0; i < n; i += LANES64) {
            f64v x = load64(values + i);
            below += __builtin_popcount(~at_most64(pivot, x) & live_lanes(n - i));
            through += __builtin_popcount(at_most64(x, pivot) & live_lanes(n - i));
        }
        if (below < k && k <= through)
            return pivot[0];

        ptrdiff_t kept = 0;
        for (ptrdiff_t i = 0; i < n; i += LANES64) {
            f64v x = load64(values + i);
            unsigned keep = ~(k <= below ? at_most64(pivot, x) : at_most64(x, pivot));
            keep &= live_lanes(n - i);
            store64(scratch + kept, compress(x, keep));
            kept += __builtin_popcount(keep);
        }
        if (kept == n) /* only NaN, from a damaged file, can stall it */
            return pivot[0];
        k -= k <= below ? 0 : through;
        n = kept;
    }
    return kth_of_short(values, n, k);
}

static ptrdiff_t keep_within(double *keys, int64_t *ids, ptrdiff_t n, double bound)
{
    ptrdiff_t kept = 0;
    for (ptrdiff_t i = 0; i < n; i += LANES64) {
        f64v key = load64(keys + i), id = load64(ids + i);
        unsigned keep = at_most64(key, splat64(bound)) & live_lanes(n - i);
        store64(keys + kept, compress(key, keep));
        store64(ids + kept, compress(id, keep));
        kept += __builtin_popcount(keep);
    }
    return kept;
}

static void sort_short(const double *keys, const int64_t *ids, ptrdiff_t n, double *out_keys,
                       int64_t *out_ids)
{
    int64_t ranks[SHORT_LIST];
    for (ptrdiff_t i = 0; i < n; i += RANK_RUN) {
        i64v counted[RANK_VECTORS];
        count_ranks(keys, n, i, counted);
        memcpy(ranks + i, counted, sizeof counted);
    }
    /* Tied keys share a rank, which lowers the total; only then do ids count. */
    ptrdiff_t total = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        out_keys[ranks[i]] = keys[i];
        out_ids[ranks[i]] = ids[i];
        total += ranks[i];
    }
    if (total == n * (n - 1) / 2)
        return;

    for (ptrdiff_t i = 0; i < n; i += LANES64) {
        f64v key = load64(keys + i);
        i64v id = load_i64(ids + i), rank = load_i64(ranks + i);
        for (ptrdiff_t j = 0; j < n; j++)
            rank -= (i64v)(keys[j] == key) & (ids[j] < id);
        memcpy(ranks + i, &rank, sizeof rank);
    }
    for (ptrdiff_t i = 0; i < n; i++) {
        out_keys[ranks[i]] = keys[i];
        out_ids[ranks[i]] = ids[i];
    }
}

static void sort_ids(const int32_t *ids, ptrdiff_t n, int64_t *out, ptrdiff_t step)
{
    enum { VECTORS = VECTOR_PAD / LANES32 };
    int32_t ranks[SHORT_IDS];
    for (ptrdiff_t i = 0; i < n; i += VECTOR_PAD) {
        i32v x[VECTORS], counted[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++)
            x[v] = load_i32(ids + i + v * LANES32), counted[v] = (i32v){0};
        for (ptrdiff_t j = 0; j < n; j++)
            UNROLL for (int v = 0; v < VECTORS; v++)
                counted[v] -= (i32v)(ids[j] < x[v]);
        memcpy(ranks + i, counted, sizeof counted);
    }
    for (ptrdiff_t i = 0; i < n; i++)
        out[ranks[i] * step] = ids[i];
}
