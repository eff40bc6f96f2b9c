/* Which tile tables this CPU can run. Compiled for the baseline. */
#include "tiles.h"

extern const Tiles tiles_baseline, tiles_avx2, tiles_avx512;

const Tiles *supported_tiles(int rank)
{
    if (rank == 0)
        return &tiles_baseline;
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return NULL;
    if (rank == 1)
        return &tiles_avx2;
    if (rank == 2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"))
        return &tiles_avx512;
#endif
    return NULL;
}
