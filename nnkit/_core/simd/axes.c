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
        UNROLL for (int g = 0; g < LANES64; g++)
            memcpy(out + 4 * TILE_ROWS * (j / 2 + g), (const char *)&words + 4 * g, 4);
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
    double steps[TILE_ROWS], squares[TILE_ROWS];
    if (points->n < TILE_ROWS)
        memset(words, 0, 4 * TILE_ROWS * n_groups);
    for (int r = 0; r < points->n; r++) {
        frame_row(frame, points, r, scratch, errors + r);
        steps[r] = write_words(scratch, d, words + 4 * r, squares + r);
    }

    int32_t products[TILE_ROWS][MAX_SHORT_WIDTH];
    for (ptrdiff_t axis = 0; axis < width; axis += WIDTH) {
        i32v dots[TILE_ROWS][TILE_VECTORS] = {0};
        add_products(1, words, (const uint8_t *)axes->words + 4 * axis * n_groups, n_groups, dots);
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                store32(products[r] + axis + v * LANES32, (f32v)dots[r][v]);
    }

    for (int r = 0; r < points->n; r++) {
        float *out = short_rows + r * width;
        f64v heads = {0};
        for (ptrdiff_t j = 0; j < width; j += LANES64) {
            typedef int32_t i32half __attribute__((vector_size(VECTOR_BYTES / 2)));
            f64v y = __builtin_convertvector((i32half)load_half(products[r] + j), f64v) * axes->step;
            heads = fma64(y, y, heads);
            put_lanes(out, j, 1, y * steps[r]);
        }
        /* In steps: the tail, and how far its square and the tail itself may be from the truth. */
        const double rest = squares[r] - total64(heads), tail = sqrt(rest > 0 ? rest : 0);
        const double doubt = axes->skew * squares[r];
        const double slip = tail * tail > doubt ? doubt / tail : sqrt(doubt);
        out[width - 1] = (float)(tail * steps[r] - axes->usual_tail);
        errors[r] += (float)(steps[r] * (sqrt(d) / 2 + slip +
                                         (axes->skew + SHORT_ROUNDING) * (SHORT_WORD_LENGTH + sqrt(d))) +
                             SHORT_ROUNDING * axes->usual_tail);
    }
}
