/* The int8 screen for Euclidean distance and inner product. docs/exactness.md proves its bounds. */
#include "vector.h"

/* In the frame's units, typical points have coordinates near 1. Between these limits no
 * float32 square or product in the screen overflows, and underflow stays below the floor. */
#define LEAST_CODED 0x1p-50f
#define GREATEST_CODED 0x1p40f
/* The share of a point's length that covers all float32 rounding. */
#define ROUNDING_SHARE 0x1p-10f
/* Covers the rounding of the residual's own sum of squares. */
#define RESIDUAL_MARGIN 1.01f

typedef uint8_t u8quarter __attribute__((vector_size(LANES32)));

INLINE void centre_row(int single, const Frame *frame, const void *row, ptrdiff_t d, float *out)
{
    const double *centre = frame->centre, unit = frame->unit;
    ptrdiff_t j = 0;
    for (; j + LANES64 <= d; j += LANES64)
        put_lanes(out, j, 1, (get_lanes(row, j, single) - load64(centre + j)) * unit);
    store32(out + d, (f32v){0});
    for (; j < d; j++)
        out[j] = (float)((get(row, j, single) - centre[j]) * unit);
}

static void quantise(const Frame *frame, const Matrix *data, ptrdiff_t row, const Codes *codes,
                     ptrdiff_t point, float *scratch)
{
    const ptrdiff_t d = data->d, n_groups = codes->n_groups, width = codes->width;
    const void *x = element(data->data, row * data->row_step, data->single);
    if (data->single)
        centre_row(1, frame, x, d, scratch);
    else
        centre_row(0, frame, x, d, scratch);

    /* A point outside the coded range gets zero codes, and an error that covers its length. */
    float largest = (float)largest_magnitude(scratch, (d + LANES32 - 1) / LANES32 * LANES32, 1);
    float uncoded = 0;
    if (largest < LEAST_CODED || largest > GREATEST_CODED) {
        uncoded = largest < LEAST_CODED ? LEAST_CODED * (float)d : INFINITY;
        largest = 1;
        memset(scratch, 0, d * sizeof *scratch);
    }
    const float scale = largest / codes->limit, inverse = codes->limit / largest;
    const int bias = codes->bias;

    uint8_t *out = codes->bytes + 4 * (point / width * width * n_groups + point % width);
    f32v residuals = {0};
    i32v totals = {0}, squares = {0};
    for (ptrdiff_t j = 0; j < d; j += LANES32) {
        f32v value = load32(scratch + j);
        f32v rounded = (value * inverse + 0x1.8p23f) - 0x1.8p23f;
        f32v residual = value - rounded * scale;
        i32v code = __builtin_convertvector(rounded, i32v);
        residuals = fma32(residual, residual, residuals);
        totals += code;
        squares += code * code;
        u8quarter bytes = __builtin_convertvector(code + bias, u8quarter);
        UNROLL for (int g = 0; g < LANES32 / 4; g++)
            if (j / 4 + g < n_groups)
                memcpy(out + 4 * (j / 4 + g) * width, (const char *)&bytes + 4 * g, 4);
    }

    float residual = 0;
    int32_t total = 0, square = 0;
    UNROLL for (int lane = 0; lane < LANES32; lane++) {
        residual += residuals[lane];
        total += totals[lane];
        square += squares[lane];
    }
    codes->scale[point] = scale;
    codes->start[point] = -CODE_BIAS * total;
    codes->square[point] = (float)((double)scale * scale * square);
    codes->error[point] = RESIDUAL_MARGIN * sqrtf(residual) + uncoded + (float)frame->floor +
                          ROUNDING_SHARE * sqrtf(codes->square[point]);
}

/* The integer products of a tile of queries with the panel that begins at `point`. */
INLINE void multiply_codes(const uint8_t *q, const Codes *points, ptrdiff_t point,
                           i32v dots[TILE_ROWS][TILE_VECTORS])
{
    UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            dots[r][v] = load_i32(points->start + point + v * LANES32);
    const uint8_t *x = points->bytes + 4 * point * points->n_groups;
    const uint8_t *end = q + 4 * TILE_ROWS * points->n_groups;
    do {
        i32v codes[TILE_VECTORS];
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            codes[v] = load_i32(x + v * VECTOR_BYTES);
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            int32_t four;
            memcpy(&four, q + 4 * r, 4);
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                dots[r][v] = dot_bytes(dots[r][v], four + (i32v){0}, codes[v]);
        }
        x += TILE_VECTORS * VECTOR_BYTES;
        q += 4 * TILE_ROWS;
    } while (q < end);
}

INLINE void sweep_codes(int products, int both_ways, const Codes *queries, ptrdiff_t first_query,
                        const float *bounds, const Codes *points, const float *point_bounds,
                        Sweep *sweep)
{
    enum { WIDTH = TILE_VECTORS * LANES32 };
    const ptrdiff_t n_groups = points->n_groups;
    const uint8_t *query_bytes = queries->bytes + 4 * first_query * n_groups;
    float factor[TILE_ROWS], square[TILE_ROWS], error[TILE_ROWS], reach[TILE_ROWS];
    for (int r = 0; r < TILE_ROWS; r++) {
        int live = r < sweep->n_rows; /* NaN fails every test */
        factor[r] = live ? (products ? -1 : -2) * queries->scale[first_query + r] : 0;
        square[r] = live ? queries->square[first_query + r] : NAN;
        error[r] = live ? queries->error[first_query + r] : 0;
        reach[r] = live ? bounds[r] + error[r] : NAN;
    }

    ptrdiff_t point = sweep->next;
    int found = 0;
    for (; point < sweep->stop && found < SURVIVOR_BATCH; point += WIDTH) {
        uint64_t allowed = allowed_in_panel(sweep, point, WIDTH);
        if (!allowed)
            continue;

        i32v dots[TILE_ROWS][TILE_VECTORS];
        multiply_codes(query_bytes, points, point, dots);

        float squared[TILE_ROWS][WIDTH];
        uint64_t hits[TILE_ROWS] = {0}, any = 0;
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            ptrdiff_t at = point + v * LANES32;
            f32v x_scale = load32(points->scale + at), x_square = load32(points->square + at);
            f32v x_error = load32(points->error + at);
            UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                f32v product = __builtin_convertvector(dots[r][v], f32v) * x_scale;
                f32v estimate = products ? product * factor[r]
                                         : fma32(product, splat32(factor[r]), x_square + square[r]);
                f32v limit = x_error + reach[r];
                if (both_ways)
                    limit = max32(limit, load32(point_bounds + at) + x_error + error[r]);
                limit = products ? limit : limit * limit;
                hits[r] |= (uint64_t)at_most32(estimate, limit) << v * LANES32;
                store32(squared[r] + v * LANES32, estimate);
            }
        }
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            any |= hits[r];
        if (any & allowed)
            UNROLL for (int r = 0; r < TILE_ROWS; r++)
                for (uint64_t bits = hits[r] & allowed; bits; bits &= bits - 1) {
                    int lane = __builtin_ctzll(bits);
                    float estimate = squared[r][lane];
                    estimate = products ? estimate : sqrtf(estimate > 0 ? estimate : 0);
                    sweep->survivors[found++] = (Survivor){estimate, point + lane, r};
                }
    }
    sweep->next = point;
    sweep->n_survivors = found;
}

static void screen_sweep(const Codes *queries, ptrdiff_t first_query, const float *bounds,
                         const Codes *points, const float *point_bounds, Sweep *sweep)
{
    if (point_bounds)
        sweep_codes(0, 1, queries, first_query, bounds, points, point_bounds, sweep);
    else
        sweep_codes(0, 0, queries, first_query, bounds, points, NULL, sweep);
}

static void product_sweep(const Codes *queries, ptrdiff_t first_query, const float *bounds,
                          const Codes *points, Sweep *sweep)
{
    sweep_codes(1, 0, queries, first_query, bounds, points, NULL, sweep);
}

INLINE void uppers_of_codes(int products, const Codes *queries, ptrdiff_t first_query,
                            const Codes *points, const Sweep *sweep, double *uppers)
{
    enum { WIDTH = TILE_VECTORS * LANES32 };
    /* A group is the points with the same number modulo PRIME_GROUPS. Negated, so that one
     * operation serves for both its least estimate and its greatest error. */
    float negated[TILE_ROWS][PRIME_GROUPS], errors[PRIME_GROUPS] = {0};
    float factor[TILE_ROWS], square[TILE_ROWS];
    for (int r = 0; r < TILE_ROWS; r++) {
        factor[r] = r < sweep->n_rows ? (products ? 1 : 2) * queries->scale[first_query + r] : 0;
        square[r] = r < sweep->n_rows ? queries->square[first_query + r] : 0;
        for (int g = 0; g < PRIME_GROUPS; g++)
            negated[r][g] = -INFINITY;
    }
    ptrdiff_t point = (sweep->next + WIDTH - 1) / WIDTH * WIDTH;
    for (; point + WIDTH <= sweep->stop; point += WIDTH) {
        if (allowed_in_panel(sweep, point, WIDTH) != ~(uint64_t)0 >> (64 - WIDTH))
            continue;
        i32v dots[TILE_ROWS][TILE_VECTORS];
        multiply_codes(queries->bytes + 4 * first_query * points->n_groups, points, point, dots);
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            ptrdiff_t at = point + v * LANES32, g = at % PRIME_GROUPS;
            f32v x_scale = load32(points->scale + at), x_square = load32(points->square + at);
            store32(errors + g, max32(load32(errors + g), load32(points->error + at)));
            UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                f32v product = __builtin_convertvector(dots[r][v], f32v) * x_scale;
                f32v estimate = products
                                    ? product * factor[r]
                                    : fma32(product, splat32(factor[r]), -square[r] - x_square);
                store32(negated[r] + g, max32(load32(negated[r] + g), estimate));
            }
        }
    }
    for (int r = 0; r < sweep->n_rows; r++)
        for (int g = 0; g < PRIME_GROUPS; g += LANES64) {
            f64v least = -get_lanes(negated[r], g, 1);
            store64(uppers + r * PRIME_GROUPS + g,
                    get_lanes(errors, g, 1) + (products ? least : sqrt64(max64(least, (f64v){0}))));
        }
}

static void screen_uppers(const Codes *queries, ptrdiff_t first_query, const Codes *points,
                          const Sweep *sweep, double *uppers)
{
    uppers_of_codes(0, queries, first_query, points, sweep, uppers);
}

static void product_uppers(const Codes *queries, ptrdiff_t first_query, const Codes *points,
                           const Sweep *sweep, double *uppers)
{
    uppers_of_codes(1, queries, first_query, points, sweep, uppers);
}

static void screen_rows(const Codes *query, const Codes *points, const int64_t *rows, ptrdiff_t n,
                        double *estimates)
{
    enum { RUN = 4 }; /* rows read together, while the next are fetched */
    const ptrdiff_t length = 4 * points->n_groups;
    for (ptrdiff_t i = 0; i < n; i += RUN) {
        const uint8_t *x[RUN], *next[RUN];
        i32v dots[RUN] = {0};
        UNROLL for (int r = 0; r < RUN; r++) {
            int64_t ahead = rows[i + r + 2 * RUN < n ? i + r + 2 * RUN : n - 1];
            x[r] = points->bytes + length * rows[i + r < n ? i + r : n - 1];
            next[r] = points->bytes + length * ahead;
            __builtin_prefetch(points->scale + ahead);
            __builtin_prefetch(points->square + ahead);
            __builtin_prefetch(points->error + ahead);
        }
        for (ptrdiff_t j = 0; j < length; j += VECTOR_BYTES)
            UNROLL for (int r = 0; r < RUN; r++) {
                __builtin_prefetch(next[r] + j);
                dots[r] = dot_bytes(dots[r], load_i32(x[r] + j), load_i32(query->bytes + j));
            }
        UNROLL for (int r = 0; r < RUN; r++)
            if (i + r < n) {
                int32_t dot = query->start[0];
                for (int lane = 0; lane < LANES32; lane++)
                    dot += dots[r][lane];
                double squared = (double)query->square[0] + points->square[rows[i + r]] -
                                 2.0 * query->scale[0] * points->scale[rows[i + r]] * dot;
                estimates[i + r] = sqrt(squared > 0 ? squared : 0);
            }
    }
}
