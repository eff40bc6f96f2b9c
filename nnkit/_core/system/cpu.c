/* Compiled for the baseline. */
#include "cpu.h"

#ifdef __x86_64__
/* __builtin_cpu_supports would need a runtime library, and only new compilers know AVX-VNNI. */
#include <cpuid.h>

extern const Tiles tiles_baseline, tiles_avx2, tiles_avxvnni, tiles_avx512;

/* The registers that the system must save when it switches threads, and a bit of leaf 7.1. */
enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6, AVX_VNNI = 1 << 4 };

typedef struct {
    unsigned a, b, c, d;
} Leaf;

static Leaf leaf(unsigned number, unsigned part)
{
    Leaf found = {0};
    __get_cpuid_count(number, part, &found.a, &found.b, &found.c, &found.d);
    return found;
}

static int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static unsigned saved_state(void)
{
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

int supported_tiles(const Tiles *tables[MAX_LEVELS])
{
    const Leaf extended = leaf(7, 0);
    int n = 0;
    tables[n++] = &tiles_baseline;
    if (!has_all(leaf(1, 0).c, bit_OSXSAVE | bit_FMA | bit_POPCNT) ||
        !has_all(extended.b, bit_AVX2 | bit_BMI | bit_BMI2) || !has_all(saved_state(), YMM_STATE))
        return n;
    tables[n++] = &tiles_avx2;
#ifdef HAVE_AVX_VNNI
    if (extended.a >= 1 && has_all(leaf(7, 1).a, AVX_VNNI))
        tables[n++] = &tiles_avxvnni;
#endif
#ifdef __APPLE__
    const int saves_zmm = 1; /* macOS begins to when a thread first uses them */
#else
    const int saves_zmm = has_all(saved_state(), ZMM_STATE);
#endif
    if (has_all(extended.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
        has_all(extended.c, bit_AVX512VNNI) && saves_zmm)
        tables[n++] = &tiles_avx512;
    return n;
}
#else
extern const Tiles tiles_baseline, tiles_dotprod;

#ifdef __APPLE__
static int has_dot_product(void) { return 1; } /* as every Arm Mac has */
#else
#include <sys/auxv.h>

static int has_dot_product(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#endif

int supported_tiles(const Tiles *tables[MAX_LEVELS])
{
    tables[0] = &tiles_baseline;
    tables[1] = &tiles_dotprod;
    return 1 + has_dot_product();
}
#endif
