/* Forces between the points of a map, in float32. Similarity is 1 / (1 + a r^2b). */
#include "powers.h"

/* UMAP limits each coordinate of each pair's force to this. */
#define MOST_FORCE 4
#define EDGES_AHEAD 512

INLINE f32v first_lanes(f32v v, ptrdiff_t n)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (f32v)((i32v)v & (load_i32(numbers) < (int32_t)n));
}

INLINE f32v limited(f32v v) { return min32(max32(v, splat32(-MOST_FORCE)), splat32(MOST_FORCE)); }

/* a squares^b, to about 0.1%: the step that it steers is far noisier. The polynomials are minimax
 * fits of log2(1 + m), for 1 + m within a factor sqrt(2) of 1, and of 2^r, for |r| <= 1/2. */
INLINE f32v curve_term(const Curve *curve, f32v squares)
{
    i32v e = ((i32v)squares - 0x3f3504f3) >> 23;
    f32v m = (f32v)((i32v)squares - e * 0x800000) - 1;
    f32v y = fma32(fma32(splat32(0.44507903f), m, splat32(-0.75408343f)), m, splat32(1.44515177f));
    y = fma32(y, curve->b * m, curve->b * __builtin_convertvector(e, f32v));
    y = min32(max32(y, splat32(-60)), splat32(60));
    f32v rounded = y + 0x1.8p23f, r = y - (rounded - 0x1.8p23f);
    f32v power = fma32(splat32(curve->a * 0.05517162f), r, splat32(curve->a * 0.24261164f));
    power = fma32(fma32(power, r, splat32(curve->a * 0.69326103f)), r, splat32(curve->a));
    return (f32v)((u32v)power + ((u32v)rounded << 23));
}

INLINE f32v gather_pairs(const float *map, const int32_t *rows)
{
    f64v pairs = {0};
    UNROLL for (int lane = 0; lane < LANES32 / 2; lane++) {
        double pair;
        memcpy(&pair, map + 2 * (ptrdiff_t)rows[lane], sizeof pair);
        pairs[lane] = pair;
    }
    return (f32v)pairs;
}

/* Sets out[j] to coordinate j of the listed points. A point in the plane is one 64-bit load. */
INLINE void gather_points(const float *map, ptrdiff_t d, const int32_t *rows, f32v *out)
{
    if (d == 2) {
        f32v low = gather_pairs(map, rows), high = gather_pairs(map, rows + LANES32 / 2);
        out[0] = alternate(low, high, 0);
        out[1] = alternate(low, high, 1);
        return;
    }
    for (ptrdiff_t j = 0; j < d; j++) {
        f32v v = {0};
        UNROLL for (int lane = 0; lane < LANES32; lane++)
            v[lane] = map[rows[lane] * d + j];
        out[j] = v;
    }
}

/* With `fixed` at 0, the number of dimensions is `d`, and sums go through the scratch memory. */
INLINE double attract_rows(int cauchy, int fixed, int with_loss, Curve curve, SparseRows graph,
                           ptrdiff_t first, ptrdiff_t stop, const float *map, ptrdiff_t d,
                           float *forces, float *scratch)
{
    d = fixed ? fixed : d;
    f32v held[2][3], *gaps = fixed ? held[0] : (f32v *)scratch, *sums = fixed ? held[1] : gaps + d;
    double loss = 0;
    for (ptrdiff_t i = first; i < stop; i++) {
        f32v logs = {0};
        for (ptrdiff_t j = 0; j < d; j++)
            sums[j] = (f32v){0};
        for (int64_t s = graph.offsets[i]; s < graph.offsets[i + 1]; s += LANES32) {
            const float *values = (const float *)graph.values + s;
            __builtin_prefetch(values + EDGES_AHEAD);
            __builtin_prefetch(graph.columns + s + EDGES_AHEAD);
            f32v weights = first_lanes(load32(values), graph.offsets[i + 1] - s);
            f32v squares = splat32(cauchy ? 1 : 1e-12f), pull;
            gather_points(map, d, graph.columns + s, gaps);
            for (ptrdiff_t j = 0; j < d; j++) {
                gaps[j] -= map[i * d + j];
                squares = fma32(gaps[j], gaps[j], squares);
            }
            if (cauchy) {
                pull = weights * reciprocal32(squares);
            } else {
                f32v term = curve_term(&curve, squares);
                pull = 2 * curve.b * term * reciprocal32(squares * (1 + term));
            }
            for (ptrdiff_t j = 0; j < d; j++)
                sums[j] = cauchy ? fma32(pull, gaps[j], sums[j])
                                 : fma32(weights, limited(pull * gaps[j]), sums[j]);
            if (with_loss)
                logs = fma32(weights, log2_32(squares), logs);
        }
        for (ptrdiff_t j = 0; j < d; j++)
            forces[(i - first) * d + j] = total32(sums[j]);
        if (with_loss)
            loss += total32(logs);
    }
    return loss * LOG_2;
}

static double attract(const Curve *curve, const SparseRows *graph, ptrdiff_t first, ptrdiff_t stop,
                      const Matrix *map, int with_loss, float *forces, float *scratch)
{
#define ATTRACT(cauchy, fixed, loss) \
    attract_rows(cauchy, fixed, loss, cauchy ? (Curve){1, 1} : *curve, *graph, first, stop, \
                 map->data, map->d, forces, scratch)
    if (curve)
        return map->d == 2 ? ATTRACT(0, 2, 0) : ATTRACT(0, 0, 0);
    return map->d == 2   ? ATTRACT(1, 2, with_loss)
           : map->d == 3 ? ATTRACT(1, 3, with_loss)
                         : ATTRACT(1, 1, with_loss);
#undef ATTRACT
}

INLINE void repel_lanes(int d, int n_vectors, const Matrix *points, ptrdiff_t first,
                        const Body *bodies, ptrdiff_t n_bodies, int own, float *out)
{
    enum { MOST = 2 };
    f32v x[MOST][3], sums[MOST][4] = {0};
    UNROLL for (int v = 0; v < n_vectors; v++)
        UNROLL for (int j = 0; j < d; j++)
            x[v][j] = load32((float *)points->data + j * points->column_step + first + v * LANES32);
    for (const Body *body = bodies; body < bodies + n_bodies; body++)
        UNROLL for (int v = 0; v < n_vectors; v++) {
            f32v gaps[3], squares = splat32(1);
            UNROLL for (int j = 0; j < d; j++) {
                gaps[j] = x[v][j] - body->place[j];
                squares = fma32(gaps[j], gaps[j], squares);
            }
            f32v near = reciprocal32(squares), all = near * body->mass;
            sums[v][3] += all;
            UNROLL for (int j = 0; j < d; j++)
                sums[v][j] = fma32(all * near, gaps[j], sums[v][j]);
        }
    UNROLL for (int v = 0; v < n_vectors; v++) {
        sums[v][3] -= (float)own * reciprocal32(splat32(1));
        UNROLL for (int j = 0; j < 4; j++) {
            float *to = out + j * BODY_GROUP + v * LANES32;
            if (j < d || j == 3)
                store32(to, load32(to) + sums[v][j]);
        }
    }
}

static void repel(const Matrix *points, ptrdiff_t first, ptrdiff_t n, const Body *bodies,
                  ptrdiff_t n_bodies, int own, float *out)
{
    for (ptrdiff_t i = 0; i < n; i += 2 * LANES32)
        UNROLL for (int d = 1; d <= 3; d++)
            if (d == points->d && n - i > LANES32)
                repel_lanes(d, 2, points, first + i, bodies, n_bodies, own, out + i);
            else if (d == points->d)
                repel_lanes(d, 1, points, first + i, bodies, n_bodies, own, out + i);
}

/* Points lie across lanes, so no sum crosses them. `fixed` is as in `attract_rows`. */
INLINE void sample_lanes(int fixed, Curve curve, const float *points, ptrdiff_t n,
                         const Matrix *others, ptrdiff_t first, const float *strengths,
                         float *forces, float *scratch)
{
    const ptrdiff_t d = fixed ? fixed : others->d, step = others->column_step;
    const float *columns = (const float *)others->data + first;
    f32v held[2][2], *x = fixed ? held[0] : (f32v *)scratch, *sums = fixed ? held[1] : x + d;
    int32_t rows[LANES32];
    for (int lane = 0; lane < LANES32; lane++)
        rows[lane] = lane < n ? lane : 0;
    gather_points(points, d, rows, x);
    for (ptrdiff_t j = 0; j < d; j++)
        sums[j] = (f32v){0};
    for (int s = 0; s < N_SAMPLES; s++, columns += SAMPLE_STRIDE) {
        f32v squares = splat32(1e-12f);
        for (ptrdiff_t j = 0; j < d; j++) {
            f32v gap = x[j] - load32(columns + j * step);
            squares = fma32(gap, gap, squares);
        }
        f32v padded = squares + 1e-3f, divisor = fma32(padded, curve_term(&curve, squares), padded);
        f32v push = 2 * curve.b * reciprocal32(divisor);
        for (ptrdiff_t j = 0; j < d; j++)
            sums[j] += limited(push * (x[j] - load32(columns + j * step)));
    }
    for (int lane = 0; lane < LANES32 && lane < n; lane++)
        for (ptrdiff_t j = 0; j < d; j++)
            forces[lane * d + j] += strengths[lane] * (1.0f / N_SAMPLES) * sums[j][lane];
}

static void repel_sampled(const Curve *curve, const float *points, ptrdiff_t n,
                          const Matrix *others, ptrdiff_t first, const float *strengths,
                          float *forces, float *scratch)
{
#define SAMPLE(fixed) \
    sample_lanes(fixed, *curve, points + i * others->d, n - i, others, first + i, strengths + i, \
                 forces + i * others->d, scratch)
    for (ptrdiff_t i = 0; i < n; i += LANES32)
        others->d == 2 ? SAMPLE(2) : SAMPLE(0);
#undef SAMPLE
}
