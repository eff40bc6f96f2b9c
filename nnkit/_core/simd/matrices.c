/* Distance matrices of points that have been moved near the origin, and rounded to the output's
 * precision. A tile's sums go from its registers to the output. docs/exactness.md bounds the errors.
 *
 * PRODUCTS takes |a - b|² as |a|² + |b|² - 2 a·b, which is one operation for each term.
 * MAXIMA takes |a - b| as 2 max(a, b) - a - b, which is two where a difference takes three. It works
 * in integers, whose sums lose nothing when that cancels, and may wrap on the way to a key that fits.
 */
#include "vector.h"

INLINE uint32_t fix_point(const Frame *frame, const void *point, int single, ptrdiff_t d,
                          int32_t *restrict out)
{
    const double *centre = frame->centre, unit = frame->unit;
    uint32_t total = 0;
    for (ptrdiff_t j = 0; j < d; j++)
        total += out[j] =
            (int32_t)(((get(point, j, single) - centre[j]) * unit + 0x1.8p52) - 0x1.8p52);
    return total;
}

INLINE double centre_point(const double *centre, const void *point, int point_single, ptrdiff_t d,
                           void *out, int single)
{
    enum { VECTORS = 4 };
    f64v squares[VECTORS] = {0};
    ptrdiff_t j = 0;
    while (j + VECTORS * LANES64 <= d)
        UNROLL for (int v = 0; v < VECTORS; v++, j += LANES64) {
            f64v x = get_lanes(point, j, point_single) - load64(centre + j);
            put_lanes(out, j, single, x);
            squares[v] = fma64(x, x, squares[v]);
        }
    for (; j + LANES64 <= d; j += LANES64) {
        f64v x = get_lanes(point, j, point_single) - load64(centre + j);
        put_lanes(out, j, single, x);
        squares[0] = fma64(x, x, squares[0]);
    }
    double square = total64((squares[0] + squares[1]) + (squares[2] + squares[3]));
    for (; j < d; j++) {
        double x = get(point, j, point_single) - centre[j];
        put(out, j, single, x);
        square += x * x;
    }
    return square;
}

static void centre_points(const Recipe *recipe, const Matrix *points, const Centred *out)
{
    const double *centre = recipe->frame.centre;
    const ptrdiff_t d = recipe->d;
    const int single = recipe->single;
    for (ptrdiff_t i = 0; i < points->n; i++) {
        const void *from = element(points->data, i * points->row_step, points->single);
        void *to = element(out->values, i * d, single);
#define FIX(a) fix_point(&recipe->frame, from, a, d, to)
#define CENTRE(a, b) centre_point(centre, from, a, d, to, b)
        if (recipe->pairing == MAXIMA)
            ((uint32_t *)out->sizes)[i] += points->single ? FIX(1) : FIX(0);
        else
            put(out->sizes, i, single,
                get(out->sizes, i, single) + (points->single
                                                  ? (single ? CENTRE(1, 1) : CENTRE(1, 0))
                                                  : (single ? CENTRE(0, 1) : CENTRE(0, 0))));
        if (points->d > d && get(from, d, points->single))
            put(out->sizes, i, single, NAN);
#undef CENTRE
#undef FIX
    }
}

enum { COLUMNS_AHEAD = 12 }; /* of a panel, which comes from the level-2 cache */

#define EACH \
    UNROLL for (int r = 0; r < TILE_ROWS; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)

/* Sums a `term` of each row's value q and each point's value x, over d columns. The sums of
 * a run keep their own type, since gcc holds a cast one twice, and spills. */
#define SUM_COLUMNS(name, real, vector, run, term)                                                 \
    INLINE void name(const void *const *rows, const void *panel, ptrdiff_t d, void *out)           \
    {                                                                                              \
        ptrdiff_t j = 0;                                                                           \
        vector(*totals)[TILE_VECTORS] = out;                                                       \
        EACH totals[r][v] = (vector){0};                                                           \
        do {                                                                                       \
            const ptrdiff_t stop = j + run < d ? j + run : d;                                      \
            vector sums[TILE_ROWS][TILE_VECTORS];                                                  \
            EACH sums[r][v] = (vector){0};                                                         \
            _Pragma("GCC unroll 4") do {                                                           \
                __builtin_prefetch((const vector *)panel + (j + COLUMNS_AHEAD) * TILE_VECTORS);    \
                __builtin_prefetch((const real *)rows[0] + (d + j) * TILE_ROWS); /* next tile's */ \
                EACH {                                                                             \
                    const vector x = (vector)load64((const vector *)panel + j * TILE_VECTORS + v); \
                    const vector q = ((const real *)rows[r])[j] - (vector){0}, sum = sums[r][v];   \
                    sums[r][v] = term;                                                             \
                }                                                                                  \
            } while (++j < stop);                                                                  \
            EACH totals[r][v] += sums[r][v];                                                       \
            __asm__("" : : "r"(totals) : "memory"); /* which leaves the registers to the sums */   \
        } while (j < d);                                                                           \
    }
SUM_COLUMNS(sum_products32, float, f32v, SUM_RUN, fma32(x, q, sum))
SUM_COLUMNS(sum_products64, double, f64v, SUM_RUN, fma64(x, q, sum))
SUM_COLUMNS(sum_squares32, float, f32v, SUM_RUN, fma32(x - q, x - q, sum))
SUM_COLUMNS(sum_squares64, double, f64v, SUM_RUN, fma64(x - q, x - q, sum))
SUM_COLUMNS(sum_maxima, uint32_t, u32v, SUM_SLAB, sum + (u32v)max_i32((i32v)x, (i32v)q))
#undef SUM_COLUMNS
#undef EACH

/* From here on, integers pass as float32. */
INLINE f32v add_sums32(Pairing pairing, f32v a, f32v b)
{
    return pairing == MAXIMA ? (f32v)((u32v)a + (u32v)b) : a + b;
}

INLINE f32v key_of32(Pairing pairing, f32v sum, f32v sizes)
{
    if (pairing == MAXIMA) /* halved, which makes it fit a signed integer */
        return __builtin_convertvector((i32v)((2 * (u32v)sum - (u32v)sizes) >> 1), f32v);
    return pairing == PRODUCTS ? fma32(splat32(-2), sum, sizes) : sum;
}

INLINE f32v repeat32(const void *value) { return (f32v)(*(const int32_t *)value + (i32v){0}); }

INLINE f64v add_sums64(Pairing pairing, f64v a, f64v b) { return (void)pairing, a + b; }

INLINE f64v key_of64(Pairing pairing, f64v sum, f64v sizes)
{
    return pairing == PRODUCTS ? fma64(splat64(-2), sum, sizes) : sum;
}

INLINE f64v repeat64(const void *value) { return splat64(*(const double *)value); }

/* Copies a tile's row, or the part of it that the matrix has. */
INLINE void copy_lanes(void *to, const void *from, size_t n_bytes)
{
    if (n_bytes < TILE_VECTORS * VECTOR_BYTES)
        memcpy(to, from, n_bytes);
    else
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            store64((f64v *)to + v, load64((const f64v *)from + v));
}

#define FILL_ROWS(real, vector, bits, greatest)                                                    \
    /* Turns a row's sums into distances, and returns a bit for each that needs a second look. */  \
    INLINE uint64_t finish_sums##bits(Pairing pairing, const Recipe *recipe, const real *size,     \
                                      const real *sizes, vector *sums)                             \
    {                                                                                              \
        uint64_t trusted = 0;                                                                      \
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {                                            \
            vector total =                                                                         \
                add_sums##bits(pairing, repeat##bits(size), load##bits(sizes + v * LANES##bits));  \
            vector key = key_of##bits(pairing, sums[v], total) * (real)recipe->factor;             \
            vector least = splat##bits((real)recipe->least);                                       \
            if (pairing != MAXIMA)                                                                 \
                least = fma##bits(total, splat##bits((real)recipe->share), least);                 \
            uint64_t lanes = at_most##bits(least, key) & at_most##bits(key, splat##bits(greatest)); \
            trusted |= lanes << v * LANES##bits;                                                   \
            sums[v] =                                                                              \
                recipe->root ? sqrt##bits(key) : min##bits(key, splat##bits((real)recipe->most));  \
        }                                                                                          \
        return ~trusted;                                                                           \
    }                                                                                              \
                                                                                                   \
    INLINE ptrdiff_t fill_rows##bits(Pairing pairing, Recipe recipe, Centred x, Centred y,         \
                                     ptrdiff_t begin, Matrix out, int32_t *doubtful)               \
    {                                                                                              \
        enum { WIDTH = TILE_VECTORS * LANES##bits };                                               \
        const ptrdiff_t d = recipe.d - begin < SUM_SLAB ? recipe.d - begin : SUM_SLAB;             \
        const void *rows[TILE_ROWS];                                                               \
        ptrdiff_t n_doubtful = 0;                                                                  \
        UNROLL for (int r = 0; r < TILE_ROWS; r++)                                                 \
            rows[r] = (const real *)x.values + (r < out.n ? r : 0) * d;                            \
        for (ptrdiff_t i = 0; i < out.d; i += WIDTH) {                                             \
            const int n = out.d - i < WIDTH ? out.d - i : WIDTH;                                   \
            const real *panel = (const real *)y.values + i * d;                                    \
            vector sums[TILE_ROWS][TILE_VECTORS];                                                  \
            for (int r = 0; r < out.n; r++)                                                        \
                for (int c = n - 1; c >= 0; c -= 64 / (int)sizeof(real))                           \
                    __builtin_prefetch((real *)out.data + r * out.row_step + i + c);               \
            if (pairing == MAXIMA)                                                                 \
                sum_maxima(rows, panel, d, sums);                                                  \
            else if (pairing == PRODUCTS)                                                          \
                sum_products##bits(rows, panel, d, sums);                                          \
            else                                                                                   \
                sum_squares##bits(rows, panel, d, sums);                                           \
            for (int r = 0; r < out.n; r++) {                                                      \
                real *to = (real *)out.data + r * out.row_step + i;                                \
                uint64_t lanes = 0;                                                                \
                if (begin) {                                                                       \
                    vector earlier[TILE_VECTORS] = {0};                                            \
                    copy_lanes(earlier, to, n * sizeof(real));                                     \
                    UNROLL for (int v = 0; v < TILE_VECTORS; v++)                                  \
                        sums[r][v] = add_sums##bits(pairing, sums[r][v], earlier[v]);              \
                }                                                                                  \
                if (begin + d == recipe.d)                                                         \
                    lanes = finish_sums##bits(pairing, &recipe, (const real *)x.sizes + r,         \
                                              (const real *)y.sizes + i, sums[r]);                 \
                for (lanes &= ~(uint64_t)0 >> (64 - n); lanes; lanes &= lanes - 1)                 \
                    doubtful[n_doubtful++] = r * out.d + i + __builtin_ctzll(lanes);               \
                copy_lanes(to, sums[r], n * sizeof(real));                                         \
            }                                                                                      \
        }                                                                                          \
        return n_doubtful;                                                                         \
    }
FILL_ROWS(float, f32v, 32, FLT_MAX)
FILL_ROWS(double, f64v, 64, DBL_MAX)
#undef FILL_ROWS

static ptrdiff_t fill_rows(const Recipe *recipe, const Centred *rows, const Centred *panels,
                           ptrdiff_t begin, const Matrix *out, int32_t *doubtful)
{
#define FILL(bits, pairing) fill_rows##bits(pairing, *recipe, *rows, *panels, begin, *out, doubtful)
    if (recipe->pairing == MAXIMA)
        return FILL(32, MAXIMA);
    if (recipe->pairing == PRODUCTS)
        return recipe->single ? FILL(32, PRODUCTS) : FILL(64, PRODUCTS);
    return recipe->single ? FILL(32, DIFFERENCES) : FILL(64, DIFFERENCES);
#undef FILL
}
