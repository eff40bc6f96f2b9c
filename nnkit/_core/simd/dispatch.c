/* Which tile tables this CPU can run. Compiled for the baseline. */
#include "tiles.h"

#ifdef __x86_64__
extern const Tiles tiles_baseline, tiles_avx2, tiles_avx512;

const Tiles *supported_tiles(int rank)
{
    if (rank == 0)
        return &tiles_baseline;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return NULL;
    if (rank == 1)
        return &tiles_avx2;
    if (rank == 2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"))
        return &tiles_avx512;
    return NULL;
}
#else
extern const Tiles tiles_baseline, tiles_dotprod;

#ifdef __APPLE__
static int has_dot_product(void) { return 1; } /* as every Arm Mac has */
#else
#include <sys/auxv.h>

static int has_dot_product(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#endif

const Tiles *supported_tiles(int rank)
{
    return rank == 0 ? &tiles_baseline : rank == 1 && has_dot_product() ? &tiles_dotprod : NULL;
}
#endif
