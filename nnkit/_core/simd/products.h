/* What the tiles of products and of factors share. */
#ifndef NNKIT_PRODUCTS_H
#define NNKIT_PRODUCTS_H

#include "vector.h"

/* The least that data is divided by. */
#define LEAST_MODEL 1e-30f

/* Expands `tile(rows, i, ...)` to cover n rows, by `most` (up to 8) at a time and then by fewer. */
#define COVER_ROWS(n, most, tile, ...)                 \
    do {                                               \
        ptrdiff_t i = 0;                               \
        for (; i + (most) <= (n); i += (most))         \
            tile(most, i, __VA_ARGS__);                \
        UNROLL for (int rows = 4; rows; rows /= 2)     \
            if (rows < (most) && i + rows <= (n))      \
                tile(rows, i, __VA_ARGS__), i += rows; \
    } while (0)

#endif
