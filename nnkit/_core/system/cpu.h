/* The tile tables that this CPU can run. */
#include "simd/tiles.h"

enum { MAX_LEVELS = 4 };

/* Lists them, slowest first, and returns how many there are. */
int supported_tiles(const Tiles *tables[MAX_LEVELS]);
