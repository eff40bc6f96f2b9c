/* Hashing by hyperplanes, and comparing the hashes. Products of codes are exact integers, so
 * every instruction set gives the same sketches. Uses the tiles of order.c and screen.c. */
#include "vector.h"

static void project_codes(const Codes *queries, ptrdiff_t first_query, const Codes *planes,
                          int32_t *products)
{
    for (ptrdiff_t plane = 0; plane < SKETCH_PLANES; plane += TILE_VECTORS * LANES32) {
        i32v dots[TILE_ROWS][TILE_VECTORS];
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                dots[r][v] = load_i32(planes->start + plane + v * LANES32);
        add_products(queries->bytes + 4 * first_query * planes->n_groups,
                     planes->bytes + 4 * plane * planes->n_groups, planes->n_groups, dots);
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                store32(products + r * SKETCH_PLANES + plane + v * LANES32, (f32v)dots[r][v]);
    }
}

static ptrdiff_t sift_sketches(const Sketch *query, const Sketch *sketches, const float *cosines,
                               const uint32_t *rows, ptrdiff_t n, double bound, double *keys,
                               int64_t *kept)
{
    enum { WORDS = SKETCH_BITS / 64, AHEAD = 32, SPARE_BITS = 29 };
    const Sketch q = *query;
    uint64_t mine[WORDS];
    memcpy(mine, q.bits, sizeof mine);
    for (ptrdiff_t i = 0; i < n && i < AHEAD; i++)
        __builtin_prefetch(sketches + rows[i]);
    /* Keys are all written before any is tested, so no load waits on where a store will go. */
    for (ptrdiff_t i = 0; i < n; i++) {
        __builtin_prefetch(sketches + rows[i + AHEAD < n ? i + AHEAD : i]);
        const Sketch *x = sketches + rows[i];
        int differ = __builtin_popcount(x->bits[2 * WORDS] ^ q.bits[2 * WORDS]);
        UNROLL for (int w = 0; w < WORDS; w++) {
            uint64_t word;
            memcpy(&word, x->bits + 2 * w, sizeof word);
            differ += __builtin_popcountll(word ^ mine[w]);
        }
        /* The law of cosines. A float widened to a double leaves its last bits free. */
        double key = fabsf(x->length * (x->length - 2 * q.length * cosines[differ]) +
                           q.length * q.length);
        uint64_t bits;
        memcpy(&bits, &key, sizeof bits);
        bits |= (rows[i] & ((1 << SPARE_BITS) - 1)) | (uint64_t)(key == 0) << 52;
        memcpy(keys + i, &bits, sizeof bits);
        kept[i] = rows[i];
    }
    return keep_within(keys, kept, n, bound);
}
