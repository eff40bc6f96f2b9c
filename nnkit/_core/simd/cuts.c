/* Sending a block of points through a small decision tree, with points across lanes. */
#include "vector.h"

static void apply_cuts(const Cut *cuts, ptrdiff_t n_cuts, const int16_t *ranks, int16_t *leaves)
{
    enum { LANES = VECTOR_BYTES / 2, VECTORS = 8 };
    for (int first = 0; first < CUT_BLOCK; first += VECTORS * LANES) {
        /* Each point holds the first leaf of the subtree that it has reached. */
        i16v at[VECTORS] = {0};
        for (ptrdiff_t c = 0; c < n_cuts; c++) {
            const Cut cut = cuts[c];
            UNROLL for (int v = 0; v < VECTORS; v++) {
                i16v x = (i16v)load64(ranks + cut.place + first + v * LANES);
                at[v] += (at[v] == cut.first_leaf) & (x > cut.rank) & cut.n_left_leaves;
            }
        }
        UNROLL for (int v = 0; v < VECTORS; v++)
            store64(leaves + first + v * LANES, (f64v)at[v]);
    }
}
