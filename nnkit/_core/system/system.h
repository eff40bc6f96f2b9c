/* The clock, and the tile tables that this CPU can run. */
#ifndef NNKIT_SYSTEM_H
#define NNKIT_SYSTEM_H

#include "simd/tiles.h"

enum { MAX_LEVELS = 4 };

int64_t nanoseconds_now(void);

/* Lists the tables, slowest first, and returns how many there are. */
int supported_tiles(const Tiles *tables[MAX_LEVELS]);

#endif
