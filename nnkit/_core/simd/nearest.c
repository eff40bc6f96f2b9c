/* Tiles that find each row's nearest centre, and keep nothing of the rows. Uses the tiles of
 * centres.c and columns.c. docs/exactness.md proves the bounds of the int16 screen. */
#include "vector.h"

INLINE void nearest_lanes(NormKind kind, const double *columns, const Matrix *centres,
                          double slack, int64_t *labels, double *keys)
{
#define EACH UNROLL for (int v = 0; v < SCAN_VECTORS; v++)
    f64v least[SCAN_VECTORS], earlier[SCAN_VECTORS], best[SCAN_VECTORS] = {0}, key[SCAN_VECTORS];
    EACH least[v] = earlier[v] = splat64(INFINITY);
    for (ptrdiff_t c = 0; c < centres->n; c++) {
        canonical_lanes(kind, NULL, (const double *)centres->data + c * centres->d, columns,
                        SCAN_VECTORS * LANES64, centres->d, 0, key);
        EACH {
            i64v better = (i64v)(key[v] < least[v]);
            best[v] = select64(better, (f64v)((i64v){0} + c), best[v]);
            earlier[v] = select64(better, least[v], earlier[v]);
            least[v] = min64(least[v], key[v]);
        }
    }
    EACH {
        i64v is_close = (i64v)(earlier[v] <= least[v] * (1 + slack) + DBL_MIN);
        store64(labels + v * LANES64, (f64v)((i64v)best[v] | is_close));
        store64(keys + v * LANES64, least[v]);
    }
#undef EACH
}

/* Exchanges lane i of vector r with lane r of vector i. */
INLINE void transpose_lanes(f64v *vectors)
{
    UNROLL for (int gap = 1; gap < LANES64; gap *= 2) {
        const i64v is_upper = (lane_numbers() & gap) != 0;
        UNROLL for (int r = 0; r < LANES64; r++)
            if (!(r & gap)) {
                const f64v a = vectors[r], b = vectors[r + gap];
                vectors[r] = select64(is_upper, swap_lanes(b, gap), a);
                vectors[r + gap] = select64(is_upper, b, swap_lanes(a, gap));
            }
    }
}

/* Writes a vector of rows by column. The last row stands for any that would follow. */
INLINE void write_columns(int single, Matrix x, ptrdiff_t first, double *columns, ptrdiff_t step)
{
    const void *rows[LANES64];
    UNROLL for (int r = 0; r < LANES64; r++)
        rows[r] = element(x.data, (first + r < x.n ? first + r : x.n - 1) * x.d, single);
    for (ptrdiff_t j = 0; j < x.d && x.d < LANES64; j++) {
        f64v column = {0};
        UNROLL for (int r = 0; r < LANES64; r++)
            column[r] = get(rows[r], j, single);
        store64(columns + j * step, column);
    }
    for (ptrdiff_t j = 0; j < x.d && x.d >= LANES64; j += LANES64) {
        const ptrdiff_t at = j + LANES64 < x.d ? j : x.d - LANES64; /* the last may overlap */
        f64v square[LANES64];
        UNROLL for (int r = 0; r < LANES64; r++)
            square[r] = get_lanes(rows[r], at, single);
        transpose_lanes(square);
        UNROLL for (int r = 0; r < LANES64; r++)
            store64(columns + (at + r) * step, square[r]);
    }
}

static void nearest_keys(NormKind kind, const Matrix *rows, const Matrix *centres, double slack,
                         double *columns, int64_t *labels, double *keys)
{
    enum { WIDTH = SCAN_VECTORS * LANES64 };
    for (ptrdiff_t first = 0; first < rows->n; first += WIDTH) {
        for (ptrdiff_t i = 0; i < WIDTH; i += LANES64)
            if (rows->single)
                write_columns(1, *rows, first + i, columns + i, WIDTH);
            else
                write_columns(0, *rows, first + i, columns + i, WIDTH);
        FOR_KIND(kind, nearest_lanes, columns, centres, slack, labels + first, keys + first);
    }
}

/* A point's codes have this length, so that the product of two fits in 32 bits. */
#define WORD_LENGTH 32000.0f
/* In the frame's units. Between these, no float32 product overflows or underflows. */
#define LEAST_LENGTH 0x1p-40f
#define GREATEST_ROW_LENGTH 0x1p40f
#define GREATEST_CENTRE_LENGTH 0x1p55f

INLINE ptrdiff_t padded_columns(ptrdiff_t d) { return (d + 2 * LANES32 - 1) & -(2 * LANES32); }

/* Centres that would fill only half a vector take two lanes each, for two pairs of codes. */
INLINE int lanes_for_each(const WordCodes *codes) { return 2 * codes->n <= LANES32 ? 2 : 1; }

/* A vector of a row's columns in the frame, which for float32 rows must hold float32 values. */
INLINE f32v in_frame(int single, const Frame *frame, const void *row, ptrdiff_t j)
{
    const f64v low = load64(frame->centre + j), high = load64(frame->centre + j + LANES64);
    if (single)
        return (load32(element(row, j, 1)) - narrow_both(low, high)) * (float)frame->unit;
    return narrow_both((get_lanes(row, j, 0) - low) * frame->unit,
                       (get_lanes(row, j + LANES64, 0) - high) * frame->unit);
}

/* Writes a tile of rows in the frame, and sums their squares. The first stands for any beyond n. */
INLINE void frame_tile(int single, Frame frame, const void *data, ptrdiff_t n, ptrdiff_t d,
                       float *restrict values, f32v *sums)
{
    const ptrdiff_t step = padded_columns(d), whole = d & -LANES32;
    const void *rows[TILE_ROWS];
    UNROLL for (int r = 0; r < TILE_ROWS; r++)
        rows[r] = element(data, r < n ? r * d : 0, single), sums[r] = (f32v){0};
    for (ptrdiff_t j = 0; j < whole; j += LANES32)
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            f32v x = in_frame(single, &frame, rows[r], j);
            store32(values + r * step + j, x);
            sums[r] = fma32(x, x, sums[r]);
        }
    if (whole == d)
        return;
    /* The last vector overlaps the one before, if there is one. */
    static const int32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const i32v is_new = load_i32(lanes) >= (int32_t)(whole + LANES32 - d);
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
        float *out = values + r * step;
        f32v x;
        if (whole) {
            store32(out + d - LANES32, x = in_frame(single, &frame, rows[r], d - LANES32));
            x = (f32v)((i32v)x & is_new);
        } else {
            for (ptrdiff_t j = 0; j < d; j++)
                out[j] = (float)((get(rows[r], j, single) - frame.centre[j]) * frame.unit);
            x = load32(out);
        }
        sums[r] = fma32(x, x, sums[r]);
    }
}

/* Codes up to TILE_ROWS rows, and writes their squared lengths. A row whose square is infinite
 * gets zeros. Both `values` and `words` are zero beyond the last column. */
static void code_words(const Frame *frame, const Matrix *rows, ptrdiff_t first, ptrdiff_t n,
                       float *restrict values, int32_t *restrict words, float *restrict squares)
{
    const ptrdiff_t d = rows->d, step = padded_columns(d);
    f32v sums[TILE_ROWS], factors[TILE_ROWS];
    if (rows->single)
        frame_tile(1, *frame, element(rows->data, first * d, 1), n, d, values, sums);
    else
        frame_tile(0, *frame, element(rows->data, first * d, 0), n, d, values, sums);
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
        squares[r] = total32(sums[r]) + LEAST_LENGTH * LEAST_LENGTH;
        factors[r] = splat32(WORD_LENGTH / sqrtf(squares[r]));
    }
    /* Adding this rounds to an integer, which is left in the low bits. Any columns may be paired,
     * but those of a last, short run go with their neighbours, so that its pairs come first. */
    const f32v shift = splat32(0x1.8p23f);
    for (ptrdiff_t j = 0; j < step; j += 2 * LANES32)
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            f32v a = fma32(load32(values + r * step + j), factors[r], shift);
            f32v b = fma32(load32(values + r * step + j + LANES32), factors[r], shift);
            if (j + 2 * LANES32 > d) {
                f32v evens = alternate(a, b, 0);
                b = alternate(a, b, 1), a = evens;
            }
            store32(words + r * (step / 2) + j / 2, (f32v)(((u32v)a & 0xffff) | (u32v)b << 16));
        }
}

static void code_centres(const WordCodes *codes, const Matrix *centres, ptrdiff_t first,
                         const WordScratch *scratch)
{
    enum { WIDTH = TILE_VECTORS * LANES32 };
    const ptrdiff_t d = centres->d, n_pairs = (d + 1) / 2, step = padded_columns(d) / 2;
    const ptrdiff_t n = centres->n - first < WIDTH ? centres->n - first : WIDTH;
    const ptrdiff_t width = (n + LANES32 - 1) & -LANES32;
    const float margin = (float)(d + 64) * 0x1p-24f;
    int32_t *panel = codes->pairs + first * n_pairs;
    if (n < width)
        memset(panel, 0, width * n_pairs * sizeof *panel);
    for (ptrdiff_t c = first + n; c < first + width; c++) /* NaN fails every test */
        codes->lengths[c] = 0, codes->lows[c] = NAN, codes->highs[c] = INFINITY;
    for (ptrdiff_t i = 0; i < n; i += TILE_ROWS) {
        const ptrdiff_t n_rows = n - i < TILE_ROWS ? n - i : TILE_ROWS;
        float squares[TILE_ROWS];
        code_words(&codes->frame, centres, first + i, n_rows, scratch->values, scratch->words,
                   squares);
        for (ptrdiff_t r = 0, c = first + i; r < n_rows; r++, c++) {
            const int32_t *words = scratch->words + r * step;
            const int is_far = squares[r] > GREATEST_CENTRE_LENGTH * GREATEST_CENTRE_LENGTH;
            if (lanes_for_each(codes) == 1)
                for (ptrdiff_t j = 0; j < n_pairs; j++)
                    panel[j * width + i + r] = words[j];
            else
                for (ptrdiff_t j = 0; j < n_pairs; j += 2)
                    memcpy(panel + j / 2 * width + 2 * c, words + j, 2 * sizeof *words);
            codes->lengths[c] = is_far ? 0 : sqrtf(squares[r]);
            codes->lows[c] = is_far ? 0x1p109f
                                    : squares[r] * (1 - margin) - 2 * LEAST_LENGTH * LEAST_LENGTH;
            codes->highs[c] = is_far ? INFINITY : squares[r] * (1 + margin);
        }
    }
}

/* The rows that come next. They are fetched a little at each step, since a burst would stall. */
typedef struct {
    const char *at;
    ptrdiff_t stride;
} Ahead;

/* For a tile of rows and a panel of centres, bounds each squared distance, less the row's own
 * square. Writes the lower bounds, and lowers each row's least upper bounds. */
INLINE void bound_panel(int n_vectors, int n_lanes, const WordCodes *codes, ptrdiff_t first,
                        ptrdiff_t d, const int32_t *words, const float *factors, int32_t error,
                        Ahead *ahead, float *lowers, ptrdiff_t lower_step, f32v *uppers)
{
    const ptrdiff_t n_pairs = (d + 1) / 2, step = padded_columns(d) / 2;
    const int32_t *panel = codes->pairs + first * n_pairs, *end = words + n_pairs;
    i32v dots[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < TILE_ROWS; r++)
        UNROLL for (int v = 0; v < n_vectors; v++)
            dots[r][v] = (n_lanes == 1 ? error : 0) + (i32v){0};
    do {
        i32v pairs[TILE_VECTORS];
        UNROLL for (int v = 0; v < n_vectors; v++)
            pairs[v] = load_i32(panel + v * LANES32);
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            const int32_t *x = words + r * step;
            const i32v row = n_lanes == 1 ? *x + (i32v){0}
                                          : (i32v)(*(const int64_t *)x + (i64v){0});
            UNROLL for (int v = 0; v < n_vectors; v++)
                dots[r][v] = dot_words(dots[r][v], row, pairs[v]);
        }
        panel += n_vectors * LANES32;
        __builtin_prefetch(ahead->at, 0, 2);
        ahead->at += ahead->stride;
    } while ((words += n_lanes) < end);

    f32v products[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < TILE_ROWS; r++)
        UNROLL for (int v = 0; v < n_vectors; v++) {
            const f32v sums = (f32v)dots[r][v];
            if (n_lanes == 2)
                dots[r][v] = error + (i32v)alternate(sums, sums, 0)
                             + (i32v)alternate(sums, sums, 1);
            products[r][v] = __builtin_convertvector(dots[r][v], f32v);
        }
    for (int v = 0; v < n_vectors; v++) {
        const ptrdiff_t at = first + v * LANES32;
        const f32v lengths = load32(codes->lengths + at), lows = load32(codes->lows + at);
        const f32v highs = load32(codes->highs + at), spans = lengths * (-2.0f * (float)error);
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            const f32v product = products[r][v] * lengths, factor = splat32(factors[r]);
            store32(lowers + r * lower_step + at, fma32(product, factor, lows));
            uppers[r] = min32(uppers[r], fma32(product + spans, factor, highs));
        }
    }
}

static void list_nearest(const WordCodes *codes, const Matrix *rows, ptrdiff_t n_ahead,
                         const WordScratch *scratch, int64_t *rivals, ptrdiff_t *ends)
{
    enum { WIDTH = TILE_VECTORS * LANES32, MOST = NEAREST_ROWS + TILE_ROWS };
    const ptrdiff_t n = rows->n, d = rows->d, step = padded_columns(d) / 2;
    const ptrdiff_t k = (codes->n + LANES32 - 1) & -LANES32;
    const int32_t error = (int32_t)(2.05f * WORD_LENGTH * (0.5f * sqrtf((float)d) + 1));
    float squares[MOST], factors[MOST];
    f32v uppers[MOST];
    for (ptrdiff_t i = 0; i < n; i += TILE_ROWS) {
        code_words(&codes->frame, rows, i, n - i < TILE_ROWS ? n - i : TILE_ROWS, scratch->values,
                   scratch->words + i * step, squares + i);
        UNROLL for (int r = 0; r < TILE_ROWS; r++) {
            const int is_far = squares[i + r] > GREATEST_ROW_LENGTH * GREATEST_ROW_LENGTH;
            squares[i + r] = is_far ? INFINITY : squares[i + r];
            factors[i + r] = is_far ? 0 : sqrtf(squares[i + r]) * (-2 / WORD_LENGTH / WORD_LENGTH);
            uppers[i + r] = splat32(INFINITY);
        }
    }

    const ptrdiff_t n_steps = (k + WIDTH - 1) / WIDTH * ((n + TILE_ROWS - 1) / TILE_ROWS)
                              * ((d + 1) / 2) / lanes_for_each(codes);
    const ptrdiff_t stride = n_ahead * d * (rows->single ? 4 : 8) / (n_steps + 1);
    Ahead ahead = {element(rows->data, n * d, rows->single), stride < 64 ? stride : 64};
#define BOUND(n_vectors, n_lanes)                                                               \
    bound_panel(n_vectors, n_lanes, codes, first, d, scratch->words + i * step, factors + i,    \
                error, &ahead, scratch->lowers + i * k, k, uppers + i)
    for (ptrdiff_t first = 0; first < k; first += WIDTH) {
        const ptrdiff_t left = k - first < WIDTH ? (k - first) / LANES32 : TILE_VECTORS;
        for (ptrdiff_t i = 0; i < n; i += TILE_ROWS)
            if (lanes_for_each(codes) == 2)
                BOUND(1, 2);
            else
                UNROLL for (int n_vectors = 1; n_vectors <= TILE_VECTORS; n_vectors++)
                    if (n_vectors == left)
                        BOUND(n_vectors, 1);
    }
#undef BOUND

    ptrdiff_t found = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        const f32v limit = splat32(least_lane32(uppers[i]) + 0x1p-27f * squares[i]);
        const float *lowers = scratch->lowers + i * k;
        for (ptrdiff_t first = 0; first < k; first += 64) {
            uint64_t bits = 0;
            for (ptrdiff_t c = 0; c < 64 && first + c < k; c += LANES32)
                bits |= (uint64_t)at_most32(load32(lowers + first + c), limit) << c;
            for (; bits; bits &= bits - 1)
                rivals[found++] = first + __builtin_ctzll(bits);
        }
        ends[i] = found;
    }
}
