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

#ifdef HALF_DOTS
enum { SUMS_RUNS = 1 };
#else
enum { SUMS_RUNS = 0 };
#endif
/* Rounding lengthens the 32 codes of half a run by less than this. */
#define HALF_RUN_ROUNDING 3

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

/* Writes a point in the frame, and returns its largest magnitude. A point outside the coded range
 * is written as zeros, with an `error` that covers its length. */
INLINE float frame_row(const Frame *frame, const Matrix *data, ptrdiff_t row, float *out,
                       float *error)
{
    const ptrdiff_t d = data->d;
    const void *x = element(data->data, row * data->row_step, data->single);
    if (data->single)
        centre_row(1, frame, x, d, out);
    else
        centre_row(0, frame, x, d, out);
    float largest = (float)largest_magnitude(out, (d + LANES32 - 1) / LANES32 * LANES32, 1);
    *error = (float)frame->floor;
    if (largest >= LEAST_CODED && largest <= GREATEST_CODED)
        return largest;
    *error += largest < LEAST_CODED ? LEAST_CODED * (float)d : INFINITY;
    memset(out, 0, d * sizeof *out);
    return 1;
}

INLINE f32v nearest_whole(f32v x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

INLINE int32_t total_i32(i32v v)
{
    UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
        v += (i32v)swap_lanes((f64v)v, gap);
    return v[0] + v[1];
}

INLINE ptrdiff_t count_runs(ptrdiff_t n_groups) { return (n_groups + RUN_GROUPS - 1) / RUN_GROUPS; }

/* Half of a run is the first two columns of each of its groups, or else the last two. */
INLINE float longest_half_run(const float *row, ptrdiff_t d)
{
    f32v longest = {0};
    for (ptrdiff_t j = 0; j < d; j += 4 * RUN_GROUPS) {
        f32v squares = {0};
        UNROLL for (int at = 0; at < 4 * RUN_GROUPS; at += LANES32)
            if (j + at < d)
                squares = fma32(load32(row + j + at), load32(row + j + at), squares);
        UNROLL for (int gap = LANES64 / 2; gap > 1; gap /= 2)
            squares += (f32v)swap_lanes((f64v)squares, gap);
        longest = max32(longest, squares + (f32v)((u64v)squares >> 32));
    }
    return sqrtf(longest[0] > longest[2] ? longest[0] : longest[2]);
}

static void quantise(const Frame *frame, const Matrix *data, ptrdiff_t row, const Codes *codes,
                     ptrdiff_t point, float *scratch)
{
    const ptrdiff_t d = data->d, n_groups = codes->n_groups, width = codes->width;
    const ptrdiff_t lane = point % width, first = point - lane;
    int32_t *run_start = NULL;
    float error, span = frame_row(frame, data, row, scratch, &error);
    if (SUMS_RUNS && codes->run_starts) {
        /* Half a run's codes stay within a length of twice the limit; see `add_run`. */
        float least = longest_half_run(scratch, d) * codes->limit /
                      (2 * codes->limit - HALF_RUN_ROUNDING);
        span = span > least ? span : least;
        run_start = codes->run_starts + first * count_runs(n_groups) + lane;
    }
    const float scale = span / codes->limit, inverse = codes->limit / span;
    const u8v ones = 1 + (u8v){0}, bias = (uint8_t)codes->bias + (u8v){0};

    uint8_t *out = codes->bytes + 4 * (first * n_groups + lane);
    f32v residuals[4] = {0};
    i32v totals = {0}, squares = {0};
    for (ptrdiff_t run = 0; run < d; run += 4 * RUN_GROUPS) {
        u16v halves = {0};
        for (ptrdiff_t j = run; j < run + 4 * RUN_GROUPS && j < d; j += VECTOR_BYTES) {
            i32v wide[4];
            UNROLL for (int v = 0; v < 4; v++) {
                f32v value = j + v * LANES32 < d ? load32(scratch + j + v * LANES32) : (f32v){0};
                f32v rounded = nearest_whole(value * inverse), residual = value - rounded * scale;
                residuals[v] = fma32(residual, residual, residuals[v]);
                wide[v] = __builtin_convertvector(rounded, i32v);
            }
            i32v bytes = pack_bytes(wide[0], wide[1], wide[2], wide[3]);
            u8v negative = (u8v)((u8v)bytes > 127);
            i32v magnitudes = (i32v)(((u8v)bytes ^ negative) - negative);
            totals = dot_bytes(totals, (i32v)ones, bytes);
            squares = dot_bytes(squares, magnitudes, magnitudes);
#ifdef HALF_DOTS
            halves -= half_dots((i32v)(ones * CODE_BIAS), bytes);
#endif
            i32v groups = (i32v)((u8v)bytes + bias);
            if (width == 1 && j / 4 + LANES32 <= n_groups)
                store32(out + j, (f32v)groups);
            else
                UNROLL for (int g = 0; g < LANES32; g++)
                    if (j / 4 + g < n_groups)
                        memcpy(out + (j + 4 * g) * width, &(int32_t){groups[g]}, 4);
        }
        if (run_start) {
            UNROLL for (int gap = LANES64 / 2; gap; gap /= 2)
                halves += (u16v)swap_lanes((f64v)halves, gap);
            *run_start = ((i32v)(halves + (u16v)((u64v)halves >> 32)))[0];
            run_start += width;
        }
    }

    float residual = total32((residuals[0] + residuals[1]) + (residuals[2] + residuals[3]));
    codes->scale[point] = scale;
    codes->start[point] = -CODE_BIAS * total_i32(totals);
    codes->square[point] = (float)((double)scale * scale * total_i32(squares));
    codes->error[point] =
        RESIDUAL_MARGIN * sqrtf(residual) + error + ROUNDING_SHARE * sqrtf(codes->square[point]);
}

/* Runs `statement` for each `query` of a tile and each vector of `codes` in a panel, and for each
 * of n > 0 groups, from `q` and `x` on. It moves those pointers. The steps are the tile's bytes. */
#define FOR_GROUPS(...) FOR_GROUPS_AT(4, 4 * TILE_ROWS, __VA_ARGS__)
#define FOR_GROUPS_AT(row_step, group_step, n, q, x, statement) \
    for (const uint8_t *end = q + (group_step) * (n);;) {       \
        i32v codes[TILE_VECTORS];                               \
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)           \
            codes[v] = load_i32(x + v * VECTOR_BYTES);          \
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {            \
            int32_t four;                                       \
            memcpy(&four, q + (row_step) * r, 4);               \
            const i32v query = four + (i32v){0};                \
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)       \
                statement;                                      \
        }                                                       \
        x += TILE_VECTORS * VECTOR_BYTES;                       \
        q += (group_step);                                      \
        if (q >= end)                                           \
            break;                                              \
    }

/* Adds the products of a tile with a panel. */
INLINE void add_products(const uint8_t *q, const uint8_t *x, ptrdiff_t n_groups,
                         i32v dots[TILE_ROWS][TILE_VECTORS])
{
    FOR_GROUPS(n_groups, q, x, dots[r][v] = dot_bytes(dots[r][v], query, codes[v]))
}

#ifdef HALF_DOTS
/* Adds the products of a run of n groups to `earlier` ones, or to 0. By Cauchy-Schwarz, that of two
 * half runs is within 128 * 254, and so fits 16 bits. Sums that wrap on the way still end there,
 * and that spares every second multiplication. */
INLINE void add_run(int earlier, const uint8_t *q, const uint8_t *x, const int32_t *starts,
                    ptrdiff_t n, i32v dots[TILE_ROWS][TILE_VECTORS])
{
    u16v halves[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            halves[r][v] = (u16v)load_i32(starts + v * LANES32);
    FOR_GROUPS(n < RUN_GROUPS ? n : RUN_GROUPS, q, x, {
        halves[r][v] += half_dots(query, codes[v]);
        IN_REGISTER(halves[r][v]);
    })
    UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            dots[r][v] = add_halves(earlier ? dots[r][v] : (i32v){0}, halves[r][v]);
}
#endif

/* The integer products of a tile of queries with the panel that begins at `point`. */
INLINE void multiply_codes(const uint8_t *q, const Codes *points, ptrdiff_t point,
                           i32v dots[TILE_ROWS][TILE_VECTORS])
{
    const ptrdiff_t n_groups = points->n_groups;
    const uint8_t *x = points->bytes + 4 * point * n_groups;
#ifdef HALF_DOTS
    enum { WIDTH = TILE_VECTORS * LANES32 };
    if (__builtin_expect(points->run_starts != NULL, 1)) {
        const int32_t *starts = points->run_starts + point * count_runs(n_groups);
        add_run(0, q, x, starts, n_groups, dots);
        for (ptrdiff_t g = RUN_GROUPS; g < n_groups; g += RUN_GROUPS)
            add_run(1, q + 4 * TILE_ROWS * g, x + 4 * WIDTH * g, starts += WIDTH, n_groups - g,
                    dots);
        return;
    }
#endif
    UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            dots[r][v] = load_i32(points->start + point + v * LANES32);
    add_products(q, x, n_groups, dots);
}

/* A tile of queries, as a sweep tests them. */
typedef struct {
    const uint8_t *bytes;
    float factor[TILE_ROWS], square[TILE_ROWS], error[TILE_ROWS], reach[TILE_ROWS];
} QueryTile;

INLINE QueryTile query_tile(int products, const Codes *queries, ptrdiff_t first,
                            const float *bounds, int n_rows)
{
    QueryTile tile = {.bytes = queries->bytes + 4 * first * queries->n_groups};
    for (int r = 0; r < TILE_ROWS; r++) {
        int live = r < n_rows; /* NaN fails every test */
        tile.factor[r] = live ? (products ? -1 : -2) * queries->scale[first + r] : 0;
        tile.square[r] = live ? queries->square[first + r] : NAN;
        tile.error[r] = live ? queries->error[first + r] : 0;
        tile.reach[r] = live ? bounds[r] + tile.error[r] : NAN;
    }
    return tile;
}

/* Sets a bit in `hits` for each pair with a panel that survives, and writes any `estimates`: of
 * minus the products, or of the squared distances. */
INLINE void test_panel(int products, int both_ways, const QueryTile *tile, const Codes *points,
                       const float *point_bounds, ptrdiff_t point, uint64_t hits[TILE_ROWS],
                       f32v (*estimates)[TILE_VECTORS])
{
    i32v dots[TILE_ROWS][TILE_VECTORS];
    multiply_codes(tile->bytes, points, point, dots);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        ptrdiff_t at = point + v * LANES32;
        f32v x_scale = load32(points->scale + at), x_square = load32(points->square + at);
        f32v x_error = load32(points->error + at);
        f32v x_reach = both_ways ? load32(point_bounds + at) + x_error : x_error;
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            f32v product = __builtin_convertvector(dots[r][v], f32v) * x_scale;
            f32v estimate =
                products ? product * tile->factor[r]
                         : fma32(product, splat32(tile->factor[r]), x_square + tile->square[r]);
            f32v limit = x_error + tile->reach[r];
            if (both_ways)
                limit = max32(limit, x_reach + tile->error[r]);
            limit = products ? limit : limit * limit;
            hits[r] |= (uint64_t)at_most32(estimate, limit) << v * LANES32;
            if (estimates)
                estimates[r][v] = estimate;
        }
    }
}

/* Rounding may have left a square below 0. This clips it without a branch. */
INLINE float clipped_root(float square) { return sqrtf(0.5f * (square + fabsf(square))); }

INLINE void sweep_codes(int products, int both_ways, const Codes *queries, ptrdiff_t first_query,
                        const float *bounds, const Codes *given, const float *point_bounds,
                        Sweep *sweep)
{
    enum { WIDTH = TILE_VECTORS * LANES32 };
    const QueryTile tile = query_tile(products, queries, first_query, bounds, sweep->n_rows);
    const Codes points = *given;
    /* Rows with hits are noted without a branch, and their survivors are listed afterwards. */
    struct {
        uint64_t bits;
        uint32_t panel, row;
    } notes[SURVIVOR_BATCH + TILE_ROWS];
    f32v estimates[SURVIVOR_BATCH][TILE_ROWS][TILE_VECTORS];
    ptrdiff_t firsts[SURVIVOR_BATCH], point = sweep->next;
    int found = 0, n_notes = 0, n_panels = 0;
    for (; point < sweep->stop && found < SURVIVOR_BATCH; point += WIDTH) {
        uint64_t allowed = allowed_in_panel(sweep, point, WIDTH), hits[TILE_ROWS] = {0}, any = 0;
        if (!allowed)
            continue;
        test_panel(products, both_ways, &tile, &points, point_bounds, point, hits,
                   estimates[n_panels]);
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            any |= hits[r];
        if (!(any & allowed))
            continue;
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            const uint64_t bits = hits[r] & allowed;
            notes[n_notes].bits = bits, notes[n_notes].panel = n_panels, notes[n_notes].row = r;
            n_notes += bits != 0;
            found += __builtin_popcountll(bits);
        }
        firsts[n_panels++] = point;
    }
    Survivor *out = sweep->survivors;
    for (int n = 0; n < n_notes; n++) {
        const uint32_t panel = notes[n].panel, r = notes[n].row;
        uint64_t bits = notes[n].bits;
        do {
            const int lane = __builtin_ctzll(bits);
            const float value = ((const float *)estimates[panel][r])[lane];
            *out++ = (Survivor){products ? value : clipped_root(value), firsts[panel] + lane, r};
        } while (bits &= bits - 1);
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
                int32_t dot = query->start[0] + total_i32(dots[r]);
                double squared = (double)query->square[0] + points->square[rows[i + r]] -
                                 2.0 * query->scale[0] * points->scale[rows[i + r]] * dot;
                estimates[i + r] = sqrt(squared > 0 ? squared : 0);
            }
    }
}
