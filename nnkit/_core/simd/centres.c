/* Tiles for k-means. Uses the tiles of columns.c. */
#include "vector.h"

INLINE float least_lane32(f32v v)
{
    UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
        v = min32(v, (f32v)swap_lanes((f64v)v, gap));
    return min32(v, (f32v)((u64v)v >> 32))[0];
}

/* Points that `rank_centres` takes together. */
enum { POINT_VECTORS = 2, POINT_RUN = POINT_VECTORS * LANES32 };

/* Deals the values of n vectors round among them, as cards are dealt. That transposes a table of
 * LANES32 rows and n columns. */
INLINE void deal_lanes(f32v *vectors, int n)
{
    UNROLL for (int pile = n; pile > 1; pile /= 2) {
        f32v dealt[LANES32];
        UNROLL for (int i = 0; i < n / 2; i++)
            UNROLL for (int odd = 0; odd < 2; odd++)
                dealt[i + odd * n / 2] = alternate(vectors[2 * i], vectors[2 * i + 1], odd);
        UNROLL for (int i = 0; i < n; i++)
            vectors[i] = dealt[i];
    }
}

/* Writes column j of LANES32 listed rows, in the frame. */
INLINE void frame_column(int single, const Frame *frame, const Matrix *points, const int64_t *rows,
                         ptrdiff_t j, float *out)
{
    f64v halves[2];
    UNROLL for (int half = 0; half < 2; half++) {
        f64v column = {0};
        f32half narrow = {0};
        UNROLL for (int r = 0; r < LANES64; r++) {
            const ptrdiff_t at = rows[half * LANES64 + r] * points->d + j;
            if (single)
                narrow[r] = ((const float *)points->data)[at];
            else
                column[r] = ((const double *)points->data)[at];
        }
        halves[half] = ((single ? widen(narrow) : column) - frame->centre[j]) * frame->unit;
    }
    store32(out, narrow_both(halves[0], halves[1]));
}

/* Writes LANES32 listed rows by column, in the frame, and fetches those POINT_RUN further on. */
INLINE void frame_columns(int single, const Frame *frame, const Matrix *points, const int64_t *rows,
                          float *columns)
{
    const ptrdiff_t d = points->d;
    const double unit = frame->unit;
    if (d < LANES64) {
        for (ptrdiff_t j = 0; j < d; j++)
            frame_column(single, frame, points, rows, j, columns + j * POINT_RUN);
        return;
    }
    ptrdiff_t starts[LANES32], ahead[LANES32];
    for (int r = 0; r < LANES32; r++)
        starts[r] = rows[r] * d, ahead[r] = rows[r + POINT_RUN] * d;
    for (ptrdiff_t done = 0; done < d; done += LANES64) {
        const ptrdiff_t j = done + LANES64 < d ? done : d - LANES64; /* the last may overlap */
        const void *x = element(points->data, j, single);
        const f64v centre = load64(frame->centre + j);
        f32v square[LANES64];
        UNROLL for (int r = 0; r < LANES32; r += 2) {
            __builtin_prefetch(element(x, ahead[r], single));
            __builtin_prefetch(element(x, ahead[r + 1], single));
            square[r / 2] = narrow_both((get_lanes(x, starts[r], single) - centre) * unit,
                                        (get_lanes(x, starts[r + 1], single) - centre) * unit);
        }
        deal_lanes(square, LANES64);
        UNROLL for (int i = 0; i < LANES64; i++)
            store32(columns + (j + i) * POINT_RUN, square[i]);
    }
}

static void rank_centres(const Frame *frame, const Matrix *points, const int64_t *rows, ptrdiff_t n,
                         const float *centres, ptrdiff_t k, float *columns, int64_t *labels,
                         float *leads)
{
#define EACH UNROLL for (int v = 0; v < POINT_VECTORS; v++)
    const ptrdiff_t d = points->d;
    const float share = (float)(d + 32) * 0x1p-24f, least_error = (float)frame->floor;
    for (ptrdiff_t first = 0; first < n; first += POINT_RUN) {
        for (int i = 0; i < POINT_RUN; i += LANES32)
            if (points->single)
                frame_columns(1, frame, points, rows + first + i, columns + i);
            else
                frame_columns(0, frame, points, rows + first + i, columns + i);
        f32v squares[POINT_VECTORS] = {0}, least[POINT_VECTORS], second[POINT_VECTORS];
        i32v best[POINT_VECTORS] = {0};
        for (ptrdiff_t j = 0; j < d; j++)
            EACH {
                f32v x = load32(columns + j * POINT_RUN + v * LANES32);
                squares[v] = fma32(x, x, squares[v]);
            }
        EACH least[v] = second[v] = splat32(INFINITY);
        const float *centre = centres;
        for (int32_t c = 0; c < k; c += CENTRE_RUN) {
            f32v keys[CENTRE_RUN][POINT_VECTORS] = {0};
            const float *column = columns, *end = centre + CENTRE_RUN * d;
            do {
                UNROLL for (int i = 0; i < CENTRE_RUN; i++)
                    EACH {
                        f32v gap = load32(column + v * LANES32) - centre[i];
                        keys[i][v] = fma32(gap, gap, keys[i][v]);
                    }
                column += POINT_RUN;
            } while ((centre += CENTRE_RUN) < end);
            UNROLL for (int i = 0; i < CENTRE_RUN; i++)
                EACH {
                    best[v] = max_i32(best[v], (keys[i][v] < least[v]) & (c + i));
                    second[v] = min32(second[v], max32(least[v], keys[i][v]));
                    least[v] = min32(least[v], keys[i][v]);
                }
        }
        EACH {
            const f32v error = 0x1p-21f * sqrt32(squares[v]) + least_error;
            const f32v lower = sqrt32(min32(second[v], splat32(0x1p90f))) * (1 - share) - error;
            const f32v lead = lower - (sqrt32(least[v]) * (1 + share) + error);
            const i32v is_near = squares[v] < 0x1p90f;
            const f32v kept = (f32v)((i32v)lead & is_near);
            UNROLL for (int lane = 0; lane < LANES32; lane++) {
                const int64_t row = rows[first + v * LANES32 + lane];
                labels[row] = best[v][lane], leads[row] = kept[lane];
            }
        }
    }
#undef EACH
}

/* Every instruction set adds point i to sum i mod VECTOR_PAD, and so gives the same bits. */
INLINE double savings_as(int single, const Matrix *points, ptrdiff_t first, ptrdiff_t n,
                         const double *query, const double *weights, double *costs, int adopts)
{
    const Matrix x = *points;
    f64v sums[VECTOR_PAD / LANES64] = {0}, keys[SCAN_VECTORS];
    for (ptrdiff_t i = first; i < first + n; i += VECTOR_PAD)
        UNROLL for (int run = 0; run < VECTOR_PAD / LANES64; run += SCAN_VECTORS) {
            canonical_lanes(SUM_SQUARES, NULL, query, element(x.data, i + run * LANES64, single),
                            x.column_step, x.d, single, keys);
            UNROLL for (int v = 0; v < SCAN_VECTORS; v++) {
                const ptrdiff_t at = i + (run + v) * LANES64;
                const f64v cost = load64(costs + at), least = min64(cost, keys[v]);
                sums[run + v] += load64(weights + at) * (cost - least);
                if (adopts)
                    store64(costs + at, least);
            }
        }
    double total = 0;
    UNROLL for (int i = 0; i < VECTOR_PAD; i++)
        total += sums[i / LANES64][i % LANES64];
    return total;
}

static double sum_savings(const Matrix *points, ptrdiff_t first, ptrdiff_t n, const double *query,
                          const double *weights, double *costs, int adopts)
{
    return points->single ? savings_as(1, points, first, n, query, weights, costs, adopts)
                          : savings_as(0, points, first, n, query, weights, costs, adopts);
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

INLINE void add_moves_as(int single, const Matrix *points, const double *weights,
                         const int64_t *moves, ptrdiff_t n, double *sums)
{
    enum { STRIP = 32 };
    const int line_values = single ? 16 : 8;
    const ptrdiff_t d = points->d, lead = 1 + 1024 / (d + 64);
    for (ptrdiff_t i = 0; i < n; i++) {
        const int64_t row = moves[i] >> 1, next = moves[i + lead < n ? i + lead : i] >> 1;
        const void *x = element(points->data, row * d, single);
        const char *ahead = element(points->data, next * d, single);
        const double sign = 1 - 2 * (moves[i] & 1), weight = weights ? weights[row] : 1;
        for (ptrdiff_t j = 0;; j += STRIP) {
            UNROLL for (int at = 0; at < STRIP; at += line_values)
                if (j + at < d)
                    __builtin_prefetch(element(ahead, j + at, single));
            if (j + STRIP > d) {
                add_as(single, element(x, j, single), d - j, sign * weight, sums + j, sums + d + j);
                break;
            }
            add_as(single, element(x, j, single), STRIP, sign * weight, sums + j, sums + d + j);
        }
        add_as(0, &weight, 1, sign, sums + 2 * d, sums + 2 * d + 1);
        if ((sums[2 * d + 2] += weight > 0 ? sign : 0) == 0)
            memset(sums, 0, (2 * d + 2) * sizeof *sums);
    }
}

static void add_moves(const Matrix *points, const double *weights, const int64_t *moves,
                      ptrdiff_t n, double *sums)
{
    if (points->single)
        add_moves_as(1, points, weights, moves, n, sums);
    else
        add_moves_as(0, points, weights, moves, n, sums);
}
