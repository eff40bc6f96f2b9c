/* Tiles for k-means. Uses the tiles of columns.c and screen.c.
 *
 * A point has an upper bound on the distance to its own centre, and for each group of centres a
 * lower bound on the distance to the others. Centre c is in group c mod N_GROUPS. Bounds are in the
 * screen's units.
 */
#include "vector.h"

enum { GROUP_VECTORS = N_GROUPS / LANES32 };

INLINE float least_lane32(f32v v)
{
    UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
        v = min32(v, (f32v)swap_lanes((f64v)v, gap));
    return min32(v, (f32v)((u64v)v >> 32))[0];
}

static ptrdiff_t loosen_bounds(const int64_t *labels, const float *drifts,
                               const float *group_drifts, ptrdiff_t first, ptrdiff_t stop,
                               float *uppers, float *lowers, int64_t *doubtful)
{
    ptrdiff_t n = 0;
    for (ptrdiff_t i = first; i < stop; i++) {
        /* The factors make every rounding go outwards. */
        float upper = uppers[i] = (uppers[i] + drifts[labels[i]]) * (1 + 0x1p-21f);
        unsigned clear = ~0u;
        UNROLL for (int g = 0; g < N_GROUPS; g += LANES32) {
            f32v lower = (load32(lowers + i * N_GROUPS + g) - load32(group_drifts + g)) *
                         (1 - 0x1p-21f);
            store32(lowers + i * N_GROUPS + g, lower);
            clear &= ~at_most32(lower, splat32(upper)) | ~0u << LANES32;
        }
        doubtful[n] = i;
        n += clear != ~0u;
    }
    return n;
}

INLINE void estimate_panel(int n_vectors, const Codes *points, const int64_t *rows,
                           const Codes *centres, ptrdiff_t first, float *out, ptrdiff_t step,
                           int fetch)
{
    const ptrdiff_t n_groups = centres->n_groups;
    const ptrdiff_t length = 4 * points->n_groups;
    const uint8_t *q[TILE_ROWS], *x = centres->bytes + 4 * first * n_groups;
    i32v dots[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
        q[r] = points->bytes + length * rows[r];
        UNROLL for (int v = 0; v < n_vectors; v++)
            dots[r][v] = load_i32(centres->start + first + v * LANES32);
    }
    ptrdiff_t g = 0;
    do {
        /* Every 16 groups fetch a cache line of each next row, which a burst would stall on. */
        if (fetch && (g & 15) < TILE_ROWS)
            __builtin_prefetch(points->bytes + length * rows[TILE_ROWS + (g & 15)] + 4 * (g & ~15));
        i32v codes[TILE_VECTORS];
        UNROLL for (int v = 0; v < n_vectors; v++)
            codes[v] = load_i32(x + (g * TILE_VECTORS + v) * VECTOR_BYTES);
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            int32_t four;
            memcpy(&four, q[r] + 4 * g, 4);
            UNROLL for (int v = 0; v < n_vectors; v++)
                dots[r][v] = dot_bytes(dots[r][v], four + (i32v){0}, codes[v]);
        }
    } while (++g < n_groups);

    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
        float factor = -2 * points->scale[rows[r]], square = points->square[rows[r]];
        UNROLL for (int v = 0; v < n_vectors; v++) {
            ptrdiff_t at = first + v * LANES32;
            f32v product = __builtin_convertvector(dots[r][v], f32v) * load32(centres->scale + at);
            store32(out + r * step + at,
                    fma32(product, splat32(factor), load32(centres->square + at) + square));
        }
    }
}

static void estimate_centres(const Codes *points, const int64_t *rows, const Codes *centres,
                             ptrdiff_t n, float *squares)
{
    enum { WIDTH = TILE_VECTORS * LANES32 };
    for (ptrdiff_t first = 0; first < n; first += WIDTH) {
        const ptrdiff_t left = n - first < WIDTH ? (n - first) / LANES32 : TILE_VECTORS;
        UNROLL for (int n_vectors = 1; n_vectors <= TILE_VECTORS; n_vectors++)
            if (n_vectors == left)
                estimate_panel(n_vectors, points, rows, centres, first, squares, n, first == 0);
    }
}

static ptrdiff_t split_off_best(const float *squares, ptrdiff_t n, const float *group_errors,
                                float error, float *lowers, float *least_lower)
{
    f32v first[GROUP_VECTORS], second[GROUP_VECTORS];
    i32v places[GROUP_VECTORS];
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
        first[v] = load32(squares + v * LANES32);
        second[v] = splat32(FLT_MAX);
        places[v] = (i32v){0};
    }
    for (int32_t c = N_GROUPS; c < n; c += N_GROUPS)
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            f32v x = load32(squares + c + v * LANES32);
            i32v better = x < first[v];
            places[v] = (better & c) | (~better & places[v]);
            second[v] = min32(second[v], max32(first[v], x));
            first[v] = min32(first[v], x);
        }

    f32v least = first[0];
    UNROLL for (int v = 1; v < GROUP_VECTORS; v++)
        least = min32(least, first[v]);
    least = splat32(least_lane32(least));
    unsigned holders = 1u << (N_GROUPS - 1);
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++)
        holders |= at_most32(first[v], least) << v * LANES32;
    const int group = __builtin_ctz(holders);

    static const int32_t numbers[N_GROUPS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    least = splat32(INFINITY);
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
        i32v own = load_i32(numbers + v * LANES32) == group;
        f32v others = (f32v)((own & (i32v)second[v]) | (~own & (i32v)first[v]));
        f32v lower = sqrt32(max32(others, (f32v){0})) - load32(group_errors + v * LANES32) - error;
        store32(lowers + v * LANES32, lower);
        least = min32(least, lower);
    }
    *least_lower = least_lane32(least);
    return places[group / LANES32][group % LANES32] + group;
}

static ptrdiff_t list_rivals(const float *squares, const float *errors, const float *group_errors,
                             ptrdiff_t n, float error, float upper, float *lowers, int64_t *rivals)
{
    f32v rest[GROUP_VECTORS];
    ptrdiff_t found = 0;
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++)
        rest[v] = splat32(1e36f);
    for (ptrdiff_t c = 0; c < n; c += N_GROUPS)
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            ptrdiff_t at = c + v * LANES32;
            f32v square = load32(squares + at), reach = load32(errors + at) + (error + upper);
            i32v beyond = square > reach * reach;
            rest[v] = min32(rest[v], (f32v)((beyond & (i32v)square) | (~beyond & (i32v)rest[v])));
            for (unsigned bits = at_most32(square, reach * reach); bits; bits &= bits - 1)
                rivals[found++] = at + __builtin_ctz(bits);
        }
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++)
        store32(lowers + v * LANES32, sqrt32(rest[v]) - load32(group_errors + v * LANES32) - error);
    return found;
}

INLINE void label_lanes(int single, const Matrix *points, ptrdiff_t first, ptrdiff_t n,
                        const double *centres, const int64_t *candidates, ptrdiff_t n_candidates,
                        int64_t *labels)
{
    for (ptrdiff_t i = 0; i < n; i += SCAN_VECTORS * LANES64) {
        f64v least[SCAN_VECTORS], best[SCAN_VECTORS] = {0}, keys[SCAN_VECTORS];
        UNROLL for (int v = 0; v < SCAN_VECTORS; v++)
            least[v] = splat64(INFINITY);
        for (ptrdiff_t c = 0; c < n_candidates; c++) {
            canonical_lanes(SUM_SQUARES, NULL, centres + candidates[c] * points->d,
                            element(points->data, first + i, single), points->column_step,
                            points->d, single, keys);
            UNROLL for (int v = 0; v < SCAN_VECTORS; v++) {
                best[v] = select64((i64v)(keys[v] < least[v]), (f64v)((i64v){0} + candidates[c]),
                                   best[v]);
                least[v] = min64(least[v], keys[v]);
            }
        }
        memcpy(labels + i, best, sizeof best);
    }
}

static void label_leaf(const Matrix *points, ptrdiff_t first, ptrdiff_t n, const double *centres,
                       const int64_t *candidates, ptrdiff_t n_candidates, int64_t *labels)
{
    if (points->single)
        label_lanes(1, points, first, n, centres, candidates, n_candidates, labels);
    else
        label_lanes(0, points, first, n, centres, candidates, n_candidates, labels);
}

/* Knuth's two-sum: `low` gathers what each product, and each addition to `high`, rounds away. */
INLINE void add_as(int single, const void *restrict row, ptrdiff_t d, double weight,
                   double *restrict high, double *restrict low)
{
    for (ptrdiff_t j = 0; j < d; j++) {
        double term = weight * get(row, j, single), sum = high[j] + term, part = sum - high[j];
        low[j] += (high[j] - (sum - part)) + (term - part);
        high[j] = sum;
    }
    if (fabs(weight) != 1)
        for (ptrdiff_t j = 0; j < d; j++)
            low[j] += fma(weight, get(row, j, single), -weight * get(row, j, single));
}

static void add_row(const void *row, ptrdiff_t d, int single, double weight, double *high,
                    double *low)
{
    single ? add_as(1, row, d, weight, high, low) : add_as(0, row, d, weight, high, low);
}
