/* Forces between the points of a map, in float32. Similarity is 1 / (1 + a r^2b). */
#include "powers.h"

/* UMAP limits each coordinate of each pair's force to this. */
#define MOST_FORCE 4
#define EDGES_AHEAD 512

/* Vectors of edges that go through `curve_terms` together: in the plane, and in any other map. */
enum { EDGE_RUN = 32, WIDE_EDGE_RUN = 4 };

INLINE f32v limited(f32v v) { return min32(max32(v, splat32(-MOST_FORCE)), splat32(MOST_FORCE)); }

/* Sets n terms to a squares^b, to about 0.1%: the step that they steer is far noisier. The
 * polynomials are minimax fits of log2(1 + m), for 1 + m within a factor sqrt(2) of 1, and of 2^r,
 * for |r| <= 1/2. A CPU overlaps the turns of short loops far better than those of one long one. */
INLINE void curve_terms(Curve curve, const f32v *squares, ptrdiff_t n, f32v *terms)
{
    for (ptrdiff_t s = 0; s < n; s++) {
        i32v e = ((i32v)squares[s] - 0x3f3504f3) >> 23;
        f32v m = (f32v)((i32v)squares[s] - e * 0x800000) - 1;
        f32v y = fma32(splat32(curve.b * 0.44507903f), m, splat32(curve.b * -0.75408343f));
        y = fma32(y, m, splat32(curve.b * 1.44515177f));
        terms[s] = fma32(y, m, curve.b * __builtin_convertvector(e, f32v));
    }
    for (ptrdiff_t s = 0; s < n; s++) {
        f32v y = min32(max32(terms[s], splat32(-60)), splat32(60));
        f32v rounded = y + 0x1.8p23f, r = y - (rounded - 0x1.8p23f);
        f32v power = fma32(splat32(curve.a * 0.05517162f), r, splat32(curve.a * 0.24261164f));
        power = fma32(fma32(power, r, splat32(curve.a * 0.69326103f)), r, splat32(curve.a));
        terms[s] = (f32v)((u32v)power + ((u32v)rounded << 23));
    }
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

/* Sets out[j] to coordinate j of the first n > 0 points, or of the first in the other lanes. */
INLINE void load_points(const float *points, ptrdiff_t d, ptrdiff_t n, f32v *out)
{
    int32_t rows[LANES32];
    for (int lane = 0; lane < LANES32; lane++)
        rows[lane] = lane < n ? lane : 0;
    gather_points(points, d, rows, out);
}

/* Sets the gaps from x to the listed points, and returns their squared lengths plus `least`. */
INLINE f32v gaps_to(const float *map, ptrdiff_t d, const int32_t *rows, const f32v *x, float least,
                    f32v *gaps)
{
    f32v squares = splat32(least);
    gather_points(map, d, rows, gaps);
    for (ptrdiff_t j = 0; j < d; j++) {
        gaps[j] -= x[j];
        squares = fma32(gaps[j], gaps[j], squares);
    }
    return squares;
}

/* Adds t-SNE's pulls along the edges from `at` to `end`, and returns their loss in bits. */
INLINE float cauchy_pulls(int d, int with_loss, SparseRows graph, int64_t at, int64_t end,
                          const float *map, const f32v *x, f32v *sums)
{
    f32v logs = {0}, gaps[3];
    for (; at < end; at += SAMPLE_GROUP) {
        const float *values = (const float *)graph.values + at;
        __builtin_prefetch(values + EDGES_AHEAD);
        __builtin_prefetch(graph.columns + at + EDGES_AHEAD);
        f32v squares = gaps_to(map, d, graph.columns + at, x, 1, gaps);
        f32v pull = load32(values) * reciprocal32(squares);
        for (int j = 0; j < d; j++)
            sums[j] = fma32(pull, gaps[j], sums[j]);
        if (with_loss)
            logs = fma32(load32(values), log2_32(squares), logs);
    }
    return total32(logs);
}

/* The same for UMAP's, up to `run` edges at a time. `gaps` has room for that many. */
INLINE void curve_pulls(Curve curve, ptrdiff_t d, int run, SparseRows graph, int64_t at,
                        int64_t end, const float *map, const f32v *x, f32v *sums, f32v *gaps)
{
    f32v squares[EDGE_RUN], terms[EDGE_RUN];
    for (; at < end; at += run * SAMPLE_GROUP) {
        const float *values = (const float *)graph.values + at;
        ptrdiff_t n = (end - at + SAMPLE_GROUP - 1) / SAMPLE_GROUP;
        n = n < run ? n : run;
        for (ptrdiff_t s = 0; s < n; s++)
            squares[s] = gaps_to(map, d, graph.columns + at + s * SAMPLE_GROUP, x, 1e-12f,
                                 gaps + s * d);
        curve_terms(curve, squares, n, terms);
        for (ptrdiff_t s = 0; s < n; s++) {
            f32v divisor = fma32(squares[s], terms[s], squares[s]);
            f32v pull = 2 * curve.b * terms[s] * reciprocal32(divisor);
            for (ptrdiff_t j = 0; j < d; j++)
                sums[j] = fma32(load32(values + s * SAMPLE_GROUP), limited(pull * gaps[s * d + j]),
                                sums[j]);
        }
    }
}

/* Points lie across lanes, so no sum crosses them. With `fixed` at 0, the number of dimensions is
 * `d`, and vectors go through the scratch memory. */
INLINE double attract_rows(int cauchy, int fixed, int with_loss, Curve curve, SparseRows graph,
                           ptrdiff_t first, ptrdiff_t stop, const float *map, ptrdiff_t d,
                           float *forces, float *scratch)
{
    d = fixed ? fixed : d;
    f32v held[2][3], held_gaps[2 * EDGE_RUN];
    f32v *x = fixed ? held[0] : (f32v *)scratch, *sums = fixed ? held[1] : x + d;
    double loss = 0;
    for (ptrdiff_t i = first; i < stop; i += LANES32) {
        const int64_t at = graph.offsets[i / SAMPLE_GROUP] + i % SAMPLE_GROUP;
        const int64_t end = graph.offsets[i / SAMPLE_GROUP + 1];
        load_points(map + i * d, d, stop - i, x);
        for (ptrdiff_t j = 0; j < d; j++)
            sums[j] = (f32v){0};
        if (cauchy)
            loss += cauchy_pulls(fixed, with_loss, graph, at, end, map, x, sums);
        else
            curve_pulls(curve, d, fixed ? EDGE_RUN : WIDE_EDGE_RUN, graph, at, end, map, x, sums,
                        fixed ? held_gaps : sums + d);
        for (ptrdiff_t j = 0; j < d; j++) {
            const f32v sum = sums[j];
            for (int lane = 0; lane < LANES32; lane++)
                forces[(i - first + lane) * d + j] = sum[lane];
        }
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

/* `fixed` is as in `attract_rows`. */
INLINE void sample_lanes(int fixed, Curve curve, const float *points, ptrdiff_t n,
                         const Matrix *others, ptrdiff_t first, const float *strengths,
                         float *forces, float *scratch)
{
    const ptrdiff_t d = fixed ? fixed : others->d, step = others->column_step;
    const float *columns = (const float *)others->data + first;
    f32v held[2][2], *x = fixed ? held[0] : (f32v *)scratch, *sums = fixed ? held[1] : x + d;
    f32v squares[N_SAMPLES], terms[N_SAMPLES];
    load_points(points, d, n, x);
    for (int s = 0; s < N_SAMPLES; s++) {
        f32v square = splat32(1e-12f);
        for (ptrdiff_t j = 0; j < d; j++) {
            f32v gap = x[j] - load32(columns + s * SAMPLE_STRIDE + j * step);
            square = fma32(gap, gap, square);
        }
        squares[s] = square;
    }
    curve_terms(curve, squares, N_SAMPLES, terms);
    for (ptrdiff_t j = 0; j < d; j++)
        sums[j] = (f32v){0};
    for (int s = 0; s < N_SAMPLES; s++) {
        f32v padded = squares[s] + 1e-3f;
        f32v push = 2 * curve.b * reciprocal32(fma32(padded, terms[s], padded));
        for (ptrdiff_t j = 0; j < d; j++)
            sums[j] += limited(push * (x[j] - load32(columns + s * SAMPLE_STRIDE + j * step)));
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
