/* Tiles that label a bundle of points with their nearest centres, and keep its slack. Distances
 * are in the screen's units, and docs/exactness.md proves their bounds. Uses the tiles of screen.c
 * and centres.c. */
#include "vector.h"

enum {
    BUNDLE_VECTORS = BUNDLE / LANES32,
    /* Centres that are weighed together. Eight sums keep the multipliers busy. */
    SPARE_SUMS = TILE_ROWS * TILE_VECTORS / BUNDLE_VECTORS,
    WEIGHED_RUN = SPARE_SUMS < 8 ? SPARE_SUMS : 8,
};
/* Above any finite bound that codes give, and yet finite. */
#define MOST_SLACK 0x1p90f

#define EACH UNROLL for (int v = 0; v < BUNDLE_VECTORS; v++)

static void gather_bundle(const Codes *points, const int64_t *rows, Bundle *bundle)
{
    const ptrdiff_t length = 4 * points->n_groups, n_groups = bundle->n_groups;
    const uint8_t *x[BUNDLE];
    int32_t *out = bundle->codes;
    for (int i = 0; i < BUNDLE; i++) {
        const int64_t row = rows[i];
        x[i] = points->bytes + length * row, bundle->scale[i] = points->scale[row];
        bundle->square[i] = points->square[row], bundle->error[i] = points->error[row];
    }
    for (ptrdiff_t g = 0; g < n_groups; g += LANES32)
        for (int first = 0; first < BUNDLE; first += LANES32) {
            f32v square[LANES32];
            UNROLL for (int i = 0; i < LANES32; i++)
                square[i] = load32(x[first + i] + 4 * g);
            deal_lanes(square, LANES32);
            UNROLL for (int i = 0; i < LANES32; i++)
                store32(out + (g + i) * BUNDLE + first, square[i]);
        }
}

/* Runs `statement` for each vector of a bundle's `codes` and each `centre` of a run, in the groups
 * from `first` to `stop`. Each group fetches a line of the rows `ahead`, if there are any. */
#define FOR_BUNDLE_GROUPS(first, stop, statement)                                   \
    ptrdiff_t g = first;                                                            \
    do {                                                                            \
        if (ahead)                                                                  \
            __builtin_prefetch(ahead[g & (BUNDLE - 1)] + 4 * (g & -BUNDLE), 0, 2);  \
        i32v codes[BUNDLE_VECTORS];                                                 \
        EACH codes[v] = load_i32(x + g * BUNDLE + v * LANES32);                     \
        UNROLL for (int r = 0; r < WEIGHED_RUN; r++) {                              \
            int32_t four;                                                           \
            memcpy(&four, c[r] + 4 * g, 4);                                         \
            const i32v centre = four + (i32v){0};                                   \
            EACH statement;                                                         \
        }                                                                           \
    } while (++g < (stop))

/* The integer products of a bundle with a run of listed centres, as in `multiply_codes`. */
INLINE void multiply_bundle(const Bundle *bundle, const Codes *centres, const int32_t *listed,
                            const uint8_t *const *ahead, i32v dots[WEIGHED_RUN][BUNDLE_VECTORS])
{
    const ptrdiff_t n_groups = bundle->n_groups;
    const int32_t *x = bundle->codes;
    const uint8_t *c[WEIGHED_RUN];
    UNROLL for (int r = 0; r < WEIGHED_RUN; r++)
        c[r] = centres->bytes + 4 * centres->n_groups * listed[r];
#ifdef HALF_DOTS
    if (centres->run_starts) {
        UNROLL for (int r = 0; r < WEIGHED_RUN; r++)
            EACH dots[r][v] = (i32v){0};
        for (ptrdiff_t first = 0; first < n_groups; first += RUN_GROUPS) {
            const int32_t *starts = centres->run_starts + first / RUN_GROUPS;
            const ptrdiff_t stop = first + RUN_GROUPS < n_groups ? first + RUN_GROUPS : n_groups;
            u16v halves[WEIGHED_RUN][BUNDLE_VECTORS];
            UNROLL for (int r = 0; r < WEIGHED_RUN; r++)
                EACH halves[r][v] =
                    (u16v)(starts[listed[r] * count_runs(centres->n_groups)] + (i32v){0});
            FOR_BUNDLE_GROUPS(first, stop, {
                halves[r][v] += half_dots(codes[v], centre);
                IN_REGISTER(halves[r][v]);
            });
            UNROLL for (int r = 0; r < WEIGHED_RUN; r++)
                EACH dots[r][v] = add_halves(dots[r][v], halves[r][v]);
        }
        return;
    }
#endif
    UNROLL for (int r = 0; r < WEIGHED_RUN; r++)
        EACH dots[r][v] = centres->start[listed[r]] + (i32v){0};
    FOR_BUNDLE_GROUPS(0, n_groups, dots[r][v] = dot_bytes(dots[r][v], codes[v], centre));
}

INLINE void weigh_run(const Bundle *bundle, const Codes *centres, const int32_t *listed,
                      const uint8_t *const *ahead, f32v *uppers, float *lowers)
{
    i32v dots[WEIGHED_RUN][BUNDLE_VECTORS];
    multiply_bundle(bundle, centres, listed, ahead, dots);
    EACH {
        const f32v scale = -2 * load32(bundle->scale + v * LANES32);
        const f32v square = load32(bundle->square + v * LANES32);
        const f32v error = load32(bundle->error + v * LANES32);
        UNROLL for (int r = 0; r < WEIGHED_RUN; r++) {
            const int32_t c = listed[r];
            const f32v product = __builtin_convertvector(dots[r][v], f32v) * centres->scale[c];
            const f32v squared = fma32(product, scale, square + centres->square[c]);
            const f32v estimate = sqrt32(max32(squared, (f32v){0}));
            const f32v errors = error + centres->error[c];
            uppers[v] = min32(uppers[v], estimate + errors);
            store32(lowers + r * BUNDLE + v * LANES32, estimate - errors);
        }
    }
}

static void weigh_bundle(Bundle *given, const Codes *coded, const int32_t *listed, ptrdiff_t n,
                         float *lowers, const Codes *points, const int64_t *next_rows)
{
    const Codes centres = *coded;
    f32v uppers[BUNDLE_VECTORS];
    EACH uppers[v] = load32(given->uppers + v * LANES32);
    ptrdiff_t i = 0;
    if (next_rows) {
        const uint8_t *ahead[BUNDLE];
        for (int lane = 0; lane < BUNDLE; lane++) {
            const int64_t row = next_rows[lane];
            ahead[lane] = points->bytes + 4 * points->n_groups * row;
            __builtin_prefetch(points->bytes + 4 * points->n_groups * (row + 1) - 1, 0, 2);
            __builtin_prefetch(points->scale + row, 0, 2);
            __builtin_prefetch(points->square + row, 0, 2);
            __builtin_prefetch(points->error + row, 0, 2);
        }
        weigh_run(given, &centres, listed, ahead, uppers, lowers);
        i = WEIGHED_RUN;
    }
    for (; i < n; i += WEIGHED_RUN)
        weigh_run(given, &centres, listed + i, NULL, uppers, lowers + i * BUNDLE);
    EACH store32(given->uppers + v * LANES32, uppers[v]);
}

INLINE f32v either32(i32v where, f32v yes, f32v no)
{
    return (f32v)((where & (i32v)yes) | (~where & (i32v)no));
}

/* Rounds down. */
INLINE f32v slack_left(const float *slack, const float *drifts, float rise)
{
    return (load32(slack) - (load32(drifts) + rise) * (1 + 0x1p-21f)) * (1 - 0x1p-22f);
}

static int has_slack(const float *slack, const float *drifts, float rise, ptrdiff_t n)
{
    for (ptrdiff_t i = 0; i < n; i += LANES32)
        if (at_most32(slack_left(slack + i, drifts + i, rise), (f32v){0}))
            return 0;
    return 1;
}

static ptrdiff_t spend_slack(float *slack, const float *drifts, float rise, ptrdiff_t n,
                             int32_t *listed)
{
    typedef int32_t i32half __attribute__((vector_size(VECTOR_BYTES / 2)));
    const float *ahead = slack + 2 * n; /* of the bundle after next */
    int32_t *next = listed;
    for (ptrdiff_t i = 0; i < n; i += LANES32) {
        __builtin_prefetch(ahead + i, 1, 2);
        const f32v left = slack_left(slack + i, drifts + i, rise);
        const unsigned bits = at_most32(left, (f32v){0});
        store32(slack + i, either32(left <= 0, splat32(INFINITY), left));
        UNROLL for (int at = 0; at < LANES32; at += LANES64) {
            const unsigned some = bits >> at & live_lanes(LANES64);
            const i64v places = (i64v)compress((f64v)(lane_numbers() + (i + at)), some);
            const i32half narrow = __builtin_convertvector(places, i32half);
            memcpy(next, &narrow, sizeof narrow);
            next += __builtin_popcount(some);
        }
    }
    return next - listed;
}

static ptrdiff_t renew_slack(Bundle *bundle, const int32_t *listed, ptrdiff_t n,
                             const float *lowers, int shift, float *slack, Contender *contenders)
{
    f32v uppers[BUNDLE_VECTORS];
    i32v labels[BUNDLE_VECTORS] = {0};
    Contender *next = contenders;
    EACH uppers[v] = load32(bundle->uppers + v * LANES32);
    for (ptrdiff_t first = 0; first < n; first += LANES32) {
        f32v gaps[LANES32];
        UNROLL for (int i = 0; i < LANES32; i++) {
            const int32_t c = listed[first + i];
            uint32_t lanes = 0;
            gaps[i] = splat32(MOST_SLACK);
            if (first + i >= n)
                continue;
            EACH {
                const f32v lower = load32(lowers + (first + i) * BUNDLE + v * LANES32);
                const i32v contends = lower <= uppers[v];
                lanes |= at_most32(lower, uppers[v]) << v * LANES32;
                labels[v] = (contends & c) | (~contends & labels[v]);
                gaps[i] = min32(gaps[i], either32(contends, gaps[i], lower - uppers[v]));
            }
            *next = (Contender){c, lanes};
            next += lanes != 0;
        }
        UNROLL for (int m = LANES32 / 2; m; m /= 2)
            UNROLL for (int i = 0; i < m; i++)
                gaps[i] = min32(alternate(gaps[2 * i], gaps[2 * i + 1], 0),
                                alternate(gaps[2 * i], gaps[2 * i + 1], 1));
        float least[LANES32];
        store32(least, gaps[0]);
        for (ptrdiff_t i = 0; i < LANES32 && first + i < n; i++) {
            float *place = slack + (listed[first + i] >> shift);
            *place = least[i] < *place ? least[i] : *place;
        }
    }
    EACH store32(bundle->labels + v * LANES32, (f32v)labels[v]);
    return next - contenders;
}

static int compare_centres(const Frame *frame, const Codes *points, ptrdiff_t row, const float *a,
                           const float *b, float lengths)
{
    const ptrdiff_t n_groups = points->n_groups, length = 4 * n_groups;
    const uint8_t *codes = points->bytes + length * row;
    const float twice_scale = 2 * points->scale[row], error = points->error[row];
    f32v leads[4] = {0}, squares[4] = {0};
    for (ptrdiff_t g = 0; g < n_groups; g += LANES32) {
        const u32v bytes = (u32v)((u8v)load_i32(codes + 4 * g) ^ (uint8_t)CODE_BIAS);
        UNROLL for (int v = 0; v < 4; v++) {
            const f32v x = __builtin_convertvector((i32v)(bytes << (24 - 8 * v)) >> 24, f32v);
            const f32v from = load32(a + v * n_groups + g), to = load32(b + v * n_groups + g);
            const f32v gap = from - to;
            leads[v] = fma32(gap, fma32(x, splat32(twice_scale), -(from + to)), leads[v]);
            squares[v] = fma32(gap, gap, squares[v]);
        }
    }
    const float lead = total32((leads[0] + leads[1]) + (leads[2] + leads[3]));
    const float gap = sqrtf(total32((squares[0] + squares[1]) + (squares[2] + squares[3])));
    const float size = sqrtf(points->square[row]) + error + lengths;
    const float doubt = gap * (2 * error + (float)(length + 32) * 0x1p-22f * size) +
                        size * (0x1p-20f * size + 4 * (float)frame->floor);
    return (lead < -doubt) - (lead > doubt);
}

#undef EACH
