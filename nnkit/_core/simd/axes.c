/* Short rows: a point's coordinates on a few axes, and then the length of the rest, its tail.
 * docs/exactness.md proves their errors. Uses the tiles of screen.c. */
#include "vector.h"

/* The length that a row is scaled to. Rounded, it stays within 16 bits, and its products in 31. */
#define SHORT_WORD_LENGTH 32000.0
/* The share of a point's length that covers all rounding to float32. */
#define SHORT_ROUNDING 0x1p-18

typedef int16_t i16half __attribute__((vector_size(VECTOR_BYTES / 2)));

/* Rounds a row to 16-bit multiples of the step that it returns, and sums those words' squares. */
INLINE double write_words(const float *row, ptrdiff_t d, uint8_t *out, double *square)
{
    f64v sums[2] = {0};
    for (ptrdiff_t j = 0; j < d; j += LANES32)
        UNROLL for (int v = 0; v < 2; v++) {
            f64v x = get_lanes(row, j + v * LANES64, 1);
            sums[v] = fma64(x, x, sums[v]);
        }
    const double length = sqrt(total64(sums[0] + sums[1]));
    const float inverse = length > 0 ? (float)(SHORT_WORD_LENGTH / length) : 0;
    i32v squares = {0};
    for (ptrdiff_t j = 0; j < d; j += LANES32) {
        i32v wide = __builtin_convertvector(nearest_whole(load32(row + j) * inverse), i32v);
        i16half words = __builtin_convertvector(wide, i16half);
        squares = dot_words(squares, wide, wide & 0xffff);
        memcpy(out + 2 * j, &words, sizeof words);
    }
    *square = total_i32(squares);
    return length / SHORT_WORD_LENGTH;
}

static void shorten(const Frame *frame, const Projection *axes, const Matrix *points,
                    float *short_rows, float *errors, float *scratch)
{
    enum { WIDTH = TILE_VECTORS * LANES32 };
    const ptrdiff_t d = points->d, n_groups = axes->n_groups, width = axes->width;
    uint8_t *words = (uint8_t *)(scratch + d + VECTOR_PAD);
    const ptrdiff_t row_bytes = (d + VECTOR_PAD - 1) / VECTOR_PAD * VECTOR_PAD * 2;
    double steps[TILE_ROWS], squares[TILE_ROWS];
    if (points->n < TILE_ROWS)
        memset(words, 0, TILE_ROWS * row_bytes);
    for (int r = 0; r < points->n; r++) {
        frame_row(frame, points, r, scratch, errors + r);
        steps[r] = write_words(scratch, d, words + r * row_bytes, squares + r);
    }

    int32_t products[TILE_ROWS][MAX_SHORT_WIDTH];
    for (ptrdiff_t axis = 0; axis < width; axis += WIDTH) {
        i32v dots[TILE_ROWS][TILE_VECTORS] = {0};
        const uint8_t *q = words, *x = (const uint8_t *)axes->words + 4 * axis * n_groups;
        FOR_GROUPS_AT(row_bytes, 4, n_groups, q, x,
                      dots[r][v] = dot_words(dots[r][v], query, codes[v]))
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                store32(products[r] + axis + v * LANES32, (f32v)dots[r][v]);
    }

    for (int r = 0; r < points->n; r++) {
        float *out = short_rows + r * width;
        f64v heads = {0};
        for (ptrdiff_t j = 0; j < width; j += LANES64) {
            typedef int32_t i32half __attribute__((vector_size(VECTOR_BYTES / 2)));
            const i32half whole = (i32half)load_half(products[r] + j);
            f64v y = __builtin_convertvector(whole, f64v) * axes->step;
            heads = fma64(y, y, heads);
            put_lanes(out, j, 1, y * steps[r]);
        }
        /* In steps: the tail, and how far its square and the tail itself may be from the truth. */
        const double rest = squares[r] - total64(heads), tail = sqrt(rest > 0 ? rest : 0);
        const double doubt = axes->skew * squares[r];
        const double slip = tail * tail > doubt ? doubt / tail : sqrt(doubt);
        out[width - 1] = (float)(tail * steps[r] - axes->usual_tail);
        const double relative = (axes->skew + SHORT_ROUNDING) * (SHORT_WORD_LENGTH + sqrt(d));
        errors[r] += (float)(steps[r] * (sqrt(d) / 2 + slip + relative) +
                             SHORT_ROUNDING * axes->usual_tail);
    }
}

/* Lists the pairs that short codes leave. They are many and need no estimates, so they are first
 * marked, and then read out, with hardly a branch. */
INLINE void mark_pairs(int both_ways, const Codes *queries, ptrdiff_t first_query,
                       const float *bounds, const Codes *given, const float *point_bounds,
                       Sweep *sweep)
{
    enum { WIDTH = TILE_VECTORS * LANES32, MOST_WORDS = 16, BURST = 4 };
    const QueryTile tile = query_tile(0, queries, first_query, bounds, sweep->n_rows);
    const Codes points = *given;
    const ptrdiff_t first = sweep->next, stop = sweep->stop;
    uint64_t marks[MOST_WORDS][TILE_ROWS];
    int n_words = 0, found = 0;
    for (; n_words < MOST_WORDS && first + 64 * n_words < stop; n_words++) {
        uint64_t *words = memset(marks[n_words], 0, sizeof marks[0]);
        for (ptrdiff_t at = 0, point = first + 64 * n_words; at < 64 && point < stop;
             at += WIDTH, point += WIDTH) {
            uint64_t allowed = allowed_in_panel(sweep, point, WIDTH), hits[TILE_ROWS] = {0};
            if (allowed)
                test_panel(0, both_ways, &tile, &points, point_bounds, point, hits, NULL);
            UNROLL for (int r = 0; r < TILE_ROWS; r++)
                words[r] |= (hits[r] & allowed) << at;
        }
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            found += __builtin_popcountll(words[r]);
        if (found > MAX_SURVIVORS - BURST) /* which the first word cannot reach */
            break;
    }
    Survivor *out = sweep->survivors;
    for (int word = 0; word < n_words; word++) /* so that a point's pairs are close together */
        for (int r = 0; r < TILE_ROWS; r++) {
            uint64_t bits = marks[word][r];
            Survivor *end = out + __builtin_popcountll(bits);
            do
                UNROLL for (int b = 0; b < BURST; b++, bits &= bits - 1, out++) {
                    out->point = first + 64 * word + __builtin_ctzll(bits | (uint64_t)1 << 63);
                    out->row = r;
                }
            while (bits);
            out = end;
        }
    sweep->next = first + 64 * n_words;
    sweep->n_survivors = out - sweep->survivors;
}

static void list_pairs(const Codes *queries, ptrdiff_t first_query, const float *bounds,
                       const Codes *points, const float *point_bounds, Sweep *sweep)
{
    if (point_bounds)
        mark_pairs(1, queries, first_query, bounds, points, point_bounds, sweep);
    else
        mark_pairs(0, queries, first_query, bounds, points, NULL, sweep);
}

/* The sums of each two lanes of a, and then of b. */
INLINE i32v add_neighbours(i32v a, i32v b)
{
    return (i32v)alternate((f32v)a, (f32v)b, 0) + (i32v)alternate((f32v)a, (f32v)b, 1);
}

static void refine_sweep(const Codes *query_codes, ptrdiff_t first_query, const float *bounds,
                         const Codes *point_codes, const float *point_bounds, Sweep *sweep)
{
    const Codes queries = *query_codes, points = *point_codes;
    enum { RUN = 4, AHEAD = 2 * RUN }; /* pairs read together, while later ones are fetched */
    const ptrdiff_t length = 4 * points.n_groups;
    const int n = sweep->n_survivors;
    Survivor *survivors = sweep->survivors;
    int32_t products[MAX_SURVIVORS + RUN];
    for (int s = 0; s < n; s += RUN) {
        const uint8_t *q[RUN], *x[RUN], *next[RUN];
        i32v dots[RUN] = {0};
        UNROLL for (int p = 0; p < RUN; p++) {
            const Survivor *pair = survivors + (s + p < n ? s + p : n - 1);
            q[p] = queries.bytes + length * (first_query + pair->row);
            x[p] = points.bytes + length * pair->point;
            const Survivor *later = survivors + (s + p + AHEAD < n ? s + p + AHEAD : n - 1);
            next[p] = points.bytes + length * later->point;
        }
        for (ptrdiff_t j = 0; j < length; j += VECTOR_BYTES)
            UNROLL for (int p = 0; p < RUN; p++) {
                __builtin_prefetch(next[p] + j);
                dots[p] = dot_bytes(dots[p], load_i32(q[p] + j), load_i32(x[p] + j));
            }
        i32v sums =
            add_neighbours(add_neighbours(dots[0], dots[1]), add_neighbours(dots[2], dots[3]));
        UNROLL for (int lanes = LANES32; lanes > RUN; lanes /= 2)
            sums = add_neighbours(sums, sums);
        memcpy(products + s, &sums, RUN * sizeof *products);
    }
    int kept = 0;
    for (int s = 0; s < n; s++) {
        const ptrdiff_t r = survivors[s].row, i = first_query + r, at = survivors[s].point;
        float product = (float)(points.start[at] + products[s]) * points.scale[at];
        float square = points.square[at] + queries.square[i] - 2 * queries.scale[i] * product;
        float bound = point_bounds && point_bounds[at] > bounds[r] ? point_bounds[at] : bounds[r];
        float limit = bound + queries.error[i] + points.error[at];
        survivors[kept] = (Survivor){square, at, r};
        kept += square <= limit * limit;
    }
    for (int s = 0; s < kept; s++)
        survivors[s].estimate = clipped_root((float)survivors[s].estimate);
    sweep->n_survivors = kept;
}
