/* Tiles that keep k-means' bounds on the distances from points to centres. Uses the tiles of
 * centres.c and screen.c. Bounds are in the screen's units, and docs/exactness.md proves them. */
#include "vector.h"

/* A bound is stored as 16 of a float32's bits: five of its exponent, and the next eleven. */
#define LEAST_STORED 0x1p-16f
#define GREATEST_STORED 0x1.ffep15f
enum { STORED_SHIFT = 12, STORED_BASE = (127 - 16) << 23, NO_RIVAL = 0xffff };
/* Dot products that are formed together. */
enum { PAIR_RUN = 4 };

/* Rounds down. The lowest code is no bound at all. */
INLINE u32v stored_bounds(f32v lowers, f32v travel)
{
    f32v sums = max32((lowers + travel) * (1 - 0x1p-21f), splat32(LEAST_STORED));
    return ((u32v)min32(sums, splat32(GREATEST_STORED)) - STORED_BASE) >> STORED_SHIFT;
}

/* A bit for each of GROUP_RUN groups whose bound does not clear `upper`. */
INLINE uint32_t groups_within(const uint16_t *stored, const float *travel, float upper)
{
    uint32_t bits = 0;
    upper += LEAST_STORED;
    UNROLL for (int g = 0; g < GROUP_RUN / 2; g += LANES32) {
        const u32v pairs = (u32v)load_i32(stored + 2 * g);
        UNROLL for (int high = 0; high < 2; high++) {
            const int at = g + high * GROUP_RUN / 2;
            u32v code = high ? pairs >> 16 << STORED_SHIFT : pairs << 16 >> (16 - STORED_SHIFT);
            bits |= at_most32((f32v)(code + STORED_BASE), load32(travel + at) + upper) << at;
        }
    }
    return bits;
}

static ptrdiff_t list_doubtful(const Bounds *bounds, ptrdiff_t first, ptrdiff_t stop, int64_t *rows)
{
    const ptrdiff_t n_groups = bounds->n_groups;
    ptrdiff_t n = 0;
    for (ptrdiff_t i = first; i < stop; i++) {
        uint32_t any = 0;
        for (ptrdiff_t g = 0; g < n_groups; g += GROUP_RUN)
            any |= groups_within(bounds->lowers + i * n_groups + g, bounds->travel + g,
                                 bounds->uppers[i]);
        rows[n] = i;
        n += any != 0;
    }
    return n;
}

static ptrdiff_t list_rivals(const Bounds *bounds, ptrdiff_t row, ptrdiff_t most, int32_t *groups,
                             int32_t *rivals)
{
    const ptrdiff_t n_groups = bounds->n_groups, k = bounds->n_centres;
    const int32_t own = (int32_t)bounds->labels[row], *places = bounds->places;
    const float upper = bounds->uppers[row], *travel = bounds->travel;
    uint16_t *stored = bounds->lowers + row * n_groups;
    ptrdiff_t n_listed = 0, n = 0;
    for (int32_t g = 0; g < n_groups; g += GROUP_RUN) {
        uint64_t bits = groups_within(stored + g, travel + g, upper);
        int32_t *next = groups + n_listed;
        n_listed += __builtin_popcountll(bits);
        /* A few are written whether or not they are there, which spares most branches. */
        do
            UNROLL for (int i = 0; i < 4; i++, bits &= bits - 1)
                *next++ = g + __builtin_ctzll(bits | 1ULL << GROUP_RUN);
        while (bits);
        if (n_listed > most)
            return -1;
    }
    for (ptrdiff_t i = 0; i < n_listed; i++) {
        stored[places[groups[i]]] = NO_RIVAL;
        for (ptrdiff_t c = groups[i]; c < k; c += n_groups) {
            rivals[n] = (int32_t)c;
            n += c != own;
        }
    }
    store32(rivals + n, (f32v)(own + (i32v){0}));
    return n + 1;
}

/* The totals of the lanes of `a`, and then those of `b`, each in half as many lanes. */
INLINE i32v fold_lanes(i32v a, i32v b)
{
    return (i32v)alternate((f32v)a, (f32v)b, 0) + (i32v)alternate((f32v)a, (f32v)b, 1);
}

/* Writes a padded run of products of points' and centres' codes, and fetches `n_ahead` rows. */
INLINE void multiply_pairs(const uint8_t *const *x, const uint8_t *const *c, ptrdiff_t length,
                           const uint8_t *const *ahead, int n_ahead, int32_t *out)
{
    i32v dots[PAIR_RUN] = {0};
    for (ptrdiff_t line = 0; line < length; line += ROW_ALIGNMENT) {
        UNROLL for (int r = 0; r < n_ahead; r++)
            __builtin_prefetch(ahead[r] + line, 0, 2);
        UNROLL for (int j = 0; j < ROW_ALIGNMENT; j += VECTOR_BYTES)
            UNROLL for (int r = 0; r < PAIR_RUN; r++) {
                dots[r] = dot_bytes(dots[r], load_i32(x[r] + line + j), load_i32(c[r] + line + j));
                IN_REGISTER(dots[r]);
            }
    }
    i32v totals = fold_lanes(fold_lanes(dots[0], dots[1]), fold_lanes(dots[2], dots[3]));
    UNROLL for (int n = LANES32; n > PAIR_RUN; n /= 2)
        totals = fold_lanes(totals, totals);
    store32(out, (f32v)totals);
}

INLINE f32v gathered(const void *values, const int32_t *places)
{
    i32v lanes;
    UNROLL for (int lane = 0; lane < LANES32; lane++)
        memcpy((int32_t *)&lanes + lane, (const int32_t *)values + places[lane], 4);
    return (f32v)lanes;
}

INLINE f32v estimates(i32v dots, f32v scales, f32v squares)
{
    f32v products = __builtin_convertvector(dots, f32v);
    return sqrt32(max32(fma32(products, -2 * scales, squares), (f32v){0}));
}

/* The estimates from points with these terms to listed centres, given their biased products. */
INLINE f32v listed_estimates(const int32_t *dots, f32v scales, f32v squares, const Codes *centres,
                             const int32_t *listed)
{
    return estimates(load_i32(dots) + (i32v)gathered(centres->start, listed),
                     scales * gathered(centres->scale, listed),
                     squares + gathered(centres->square, listed));
}

static void tighten_uppers(const Bounds *bounds, const Codes *points, const Codes *centres,
                           const int64_t *rows, ptrdiff_t n)
{
    const ptrdiff_t length = 4 * points->n_groups;
    for (ptrdiff_t first = 0; first < n; first += LANES32) {
        int32_t dots[2 * LANES32], own[LANES32];
        f32v scales, squares, errors;
        for (int i = 0; i < LANES32; i += PAIR_RUN) {
            const uint8_t *x[PAIR_RUN], *c[PAIR_RUN], *ahead[PAIR_RUN];
            UNROLL for (int r = 0; r < PAIR_RUN; r++) {
                const ptrdiff_t at = first + i + r, next = at + 2 * PAIR_RUN;
                const int64_t row = rows[at < n ? at : n - 1];
                own[i + r] = (int32_t)bounds->labels[row];
                x[r] = points->bytes + length * row, c[r] = centres->bytes + length * own[i + r];
                ahead[r] = points->bytes + length * rows[next < n ? next : n - 1];
                scales[i + r] = points->scale[row], squares[i + r] = points->square[row];
                errors[i + r] = points->error[row];
            }
            multiply_pairs(x, c, length, ahead, PAIR_RUN, dots + i);
        }
        f32v uppers = listed_estimates(dots, scales, squares, centres, own) +
                      (errors + gathered(centres->error, own));
        for (int i = 0; i < LANES32 && first + i < n; i++) {
            float *upper = bounds->uppers + rows[first + i];
            *upper = uppers[i] < *upper ? uppers[i] : *upper;
        }
    }
}

static void keep_lower(const Bounds *bounds, ptrdiff_t row, ptrdiff_t centre, float lower)
{
    const uint32_t code = stored_bounds(splat32(lower), splat32(bounds->travel[centre]))[0];
    uint16_t *place = bounds->lowers + row * bounds->n_groups + bounds->places[centre];
    *place = code < *place ? code : *place;
}

static ptrdiff_t weigh_rivals(const Bounds *bounds, const Codes *points, const Codes *centres,
                              ptrdiff_t row, ptrdiff_t next_row, int32_t *rivals, ptrdiff_t n,
                              int32_t *scratch)
{
    const ptrdiff_t length = 4 * points->n_groups, n_groups = bounds->n_groups;
    const uint8_t *point = points->bytes + length * row, *c[PAIR_RUN];
    const uint8_t *x[PAIR_RUN] = {point, point, point, point};
    /* The next row's bounds are fetched meanwhile, since a scan of them would wait for memory. */
    const uint8_t *ahead = (const uint8_t *)(bounds->lowers + next_row * n_groups);
    for (ptrdiff_t i = 0; i < n; i += PAIR_RUN, ahead += length) {
        UNROLL for (int r = 0; r < PAIR_RUN; r++)
            c[r] = centres->bytes + length * rivals[i + r];
        if (i / PAIR_RUN * length < 2 * n_groups)
            multiply_pairs(x, c, length, &ahead, 1, scratch + i);
        else
            multiply_pairs(x, c, length, NULL, 0, scratch + i);
    }

    /* Lanes past the end repeat the point's own centre, and take its product. */
    store32(scratch + n, (f32v)(scratch[n - 1] + (i32v){0}));
    store32(rivals + n, (f32v)(rivals[n - 1] + (i32v){0}));
    float *lowers = (float *)scratch + bounds->n_centres + VECTOR_PAD;
    f32v least = splat32(bounds->uppers[row]);
    for (ptrdiff_t i = 0; i < n; i += LANES32) {
        f32v errors = gathered(centres->error, rivals + i) + points->error[row];
        f32v estimate = listed_estimates(scratch + i, splat32(points->scale[row]),
                                         splat32(points->square[row]), centres, rivals + i);
        least = min32(least, estimate + errors);
        store32(lowers + i, estimate - errors);
        store32(scratch + i,
                (f32v)stored_bounds(estimate - errors, gathered(bounds->travel, rivals + i)));
    }

    const float upper = bounds->uppers[row] = least_lane32(least);
    const int32_t *places = bounds->places;
    uint16_t *stored = bounds->lowers + row * n_groups;
    ptrdiff_t kept = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        const int32_t stays = lowers[i] <= upper, code = scratch[i] | (-stays & NO_RIVAL);
        uint16_t *place = stored + places[rivals[i]];
        *place = code < *place ? code : *place;
        rivals[kept] = rivals[i];
        kept += stays;
    }
    return kept;
}

/* Turns a row's products with all the centres into its bounds, and a guess at its label. */
INLINE void bound_row(const Bounds *bounds, const Codes *points, const Codes *centres,
                      ptrdiff_t row, ptrdiff_t n_coded, float *values)
{
    const ptrdiff_t n_groups = bounds->n_groups, k = bounds->n_centres;
    const float scale = points->scale[row], square = points->square[row];
    const float error = points->error[row];
    f32v least = splat32(INFINITY);
    i32v places = {0};
    for (int32_t c = 0; c < n_coded; c += LANES32) {
        const f32v errors = load32(centres->error + c);
        const f32v estimate = estimates(load_i32(values + c), scale * load32(centres->scale + c),
                                        square + load32(centres->square + c));
        places = max_i32(places, (estimate + errors < least) & c);
        least = min32(least, estimate + errors);
        store32(values + c, estimate - (errors + error));
    }
    const int lane = __builtin_ctz(at_most32(least, splat32(least_lane32(least))));
    const ptrdiff_t best = places[lane] + lane < k ? places[lane] + lane : 0;
    bounds->labels[row] = best, bounds->uppers[row] = values[best] = INFINITY;
    for (ptrdiff_t c = k; c < k + GROUP_RUN; c += LANES32)
        store32(values + c, splat32(INFINITY));

    for (ptrdiff_t run = 0; run < n_groups; run += GROUP_RUN)
        UNROLL for (int g = 0; g < GROUP_RUN / 2; g += LANES32) {
            const int high = GROUP_RUN / 2;
            const float *travel = bounds->travel + run + g;
            f32v lows = load32(values + run + g), highs = load32(values + run + g + high);
            for (ptrdiff_t c = run + n_groups; c < k; c += n_groups) {
                lows = min32(lows, load32(values + c + g));
                highs = min32(highs, load32(values + c + g + high));
            }
            store32(bounds->lowers + row * n_groups + run + 2 * g,
                    (f32v)(stored_bounds(lows, load32(travel)) |
                           stored_bounds(highs, load32(travel + high)) << 16));
        }
}

static void renew_bounds(const Bounds *bounds, const Codes *points, const Codes *centres,
                         const int64_t *rows, ptrdiff_t n, int32_t *scratch)
{
    enum { WIDTH = TILE_VECTORS * LANES32 };
    const ptrdiff_t k = bounds->n_centres, length = 4 * points->n_groups;
    const ptrdiff_t step = (k + 2 * MAX_PANEL_WIDTH - 1) & -MAX_PANEL_WIDTH;
    int32_t *tile = scratch + TILE_ROWS * step;
    for (ptrdiff_t first = 0; first < n; first += TILE_ROWS) {
        const uint8_t *x[TILE_ROWS], *ahead[TILE_ROWS];
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            const ptrdiff_t at = first + r, next = at + TILE_ROWS;
            x[r] = points->bytes + length * rows[at < n ? at : n - 1];
            ahead[r] = points->bytes + length * rows[next < n ? next : n - 1];
        }
        for (ptrdiff_t g = 0; g < centres->n_groups; g++)
            UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                if (g % 16 == 0)
                    __builtin_prefetch(ahead[r] + 4 * g, 0, 2);
                memcpy(tile + g * TILE_ROWS + r, x[r] + 4 * g, 4);
            }
        for (ptrdiff_t c = 0; c < k; c += WIDTH) {
            i32v dots[TILE_ROWS][TILE_VECTORS];
            multiply_codes((const uint8_t *)tile, centres, c, dots);
            UNROLL for (int r = 0; r < TILE_ROWS; r++)
                UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                    store32(scratch + r * step + c + v * LANES32, (f32v)dots[r][v]);
        }
        for (int r = 0; r < TILE_ROWS && first + r < n; r++)
            bound_row(bounds, points, centres, rows[first + r], (k + LANES32 - 1) & -LANES32,
                      (float *)scratch + r * step);
    }
}
