/* The inverted file's tiles: 4-bit residuals against 8-bit queries. They only estimate. */
#include "vector.h"

enum { SLOT_VECTORS = PANEL_SLOTS / LANES32, N_VISITORS = LANES32 == 16 ? 8 : 4 };

/* Adding this to a small float leaves the nearest integer in the low bits. */
#define ROUNDER32 0x1.8p23f
/* Sixteen levels fit normal values best when they are this many deviations apart. */
#define LEVEL_STEP 0.335f

/* Codes are made eight lanes at a time on every CPU, so that their order is the same. Word w of a
 * run of 32 coordinates has those from w on, 8 apart, in its four bytes. */
typedef float f32x8 __attribute__((vector_size(32), aligned(4)));
typedef uint32_t u32x8 __attribute__((vector_size(32), aligned(4)));
#define EIGHT(pointer) (*(const f32x8 *)(pointer))
#define SUM8(v) (((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7])))

#ifdef HALVED_NIBBLE_SUMS
INLINE u32v joined(i32v sums) { return (u32v)sums + ((u32v)sums >> 16); }
#else
INLINE i32v dot_nibbles(i32v sums, i32v nibbles, i32v bytes) { return dot_bytes(sums, nibbles, bytes); }
INLINE u32v joined(i32v sums) { return (u32v)sums; }
#endif

/* The Walsh-Hadamard transform in Pease's form, whose passes are orthogonal for any even length. */
static void mix_row(float *row, const float *signs, ptrdiff_t d, float *scratch)
{
    const int n_passes = 64 - __builtin_clzll(d - 1);
    const float shrink = 1 / sqrtf((float)((int64_t)1 << n_passes));
    float *from = n_passes % 2 ? scratch : row, *to = n_passes % 2 ? row : scratch;
    for (ptrdiff_t j = 0; j < d; j += LANES32)
        store32(from + j, load32(row + j) * load32(signs + j) * shrink);
    for (int pass = 0; pass < n_passes; pass++) {
        for (ptrdiff_t j = 0; j < d / 2; j += LANES32) {
            f32v a = load32(from + 2 * j), b = load32(from + 2 * j + LANES32);
            f32v even = alternate(a, b, 0), odd = alternate(a, b, 1);
            store32(to + j, even + odd);
            store32(to + d / 2 + j, even - odd);
        }
        float *spent = from;
        from = to, to = spent;
    }
}

INLINE float squared_gap(const float *row, const float *centre, ptrdiff_t d)
{
    f32x8 sums[4] = {0};
    for (ptrdiff_t j = 0; j < d; j += 32)
        UNROLL for (int b = 0; b < 4; b++) {
            f32x8 gap = EIGHT(row + j + 8 * b) - EIGHT(centre + j + 8 * b);
            sums[b] += gap * gap;
        }
    f32x8 sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    return SUM8(sum);
}

static void code_slot(const float *row, const float *centre, ptrdiff_t d, float offset,
                      PanelHead *panel, int slot)
{
    const float square = squared_gap(row, centre, d);
    const float inverse = square > FLT_MIN ? 1 / (LEVEL_STEP * sqrtf(square / d)) : 0;
    uint32_t *out = (uint32_t *)(panel + 1) + slot;
    f32x8 products = {0};
    for (ptrdiff_t j = 0; j < d; j += 32) {
        u32x8 words = {0};
        UNROLL for (int b = 0; b < 4; b++) {
            f32x8 gap = EIGHT(row + j + 8 * b) - EIGHT(centre + j + 8 * b);
            f32x8 level = gap * inverse + 7.5f;
            u32x8 above = (u32x8)(level > 15), within = (u32x8)(level > 0) & ~above;
            level = (f32x8)(((u32x8)level & within) | (above & 0x41700000 /* 15 */)) + ROUNDER32;
            products += gap * (level - ROUNDER32 - 7.5f);
            words |= ((u32x8)level & 15) << 8 * b;
        }
        UNROLL for (int w = 0; w < 4; w++)
            out[(j / 8 + w) * PANEL_SLOTS] = words[2 * w] | words[2 * w + 1] << 4;
    }
    /* At this scale the coding error is at right angles to the residual (Gao and Long 2024). */
    const float product = SUM8(products);
    panel->scale[slot] = product > 0 ? square / product : 0;
    panel->square[slot] = square + offset;
}

static void code_visitor(const float *row, const float *centre, ptrdiff_t d, float spread,
                         Visitor *visitor)
{
    const float square = squared_gap(row, centre, d), step = sqrtf(square / d) / spread;
    const float inverse = square > FLT_MIN ? 1 / step : 0;
    u32x8 totals = {0};
    for (ptrdiff_t j = 0; j < d; j += 32) {
        u32x8 words = {0};
        UNROLL for (int b = 0; b < 4; b++) {
            f32x8 gap = EIGHT(row + j + 8 * b) - EIGHT(centre + j + 8 * b);
            u32x8 code = (u32x8)(gap * inverse + ROUNDER32);
            totals += code;
            words |= b == 3 ? code << 24 : (code & 255) << 8 * b;
        }
        *(u32x8 *)(visitor->codes + j / 4) = words;
    }
    visitor->square = square;
    visitor->factor = -2 * step;
    visitor->start = -15 * (int16_t)SUM8(totals) / 2;
}

/* Products wrap round at 16 bits. The caller's `spread` keeps the true ones within that. */
INLINE void scan_panel(int n, const Visitor *visitors, ptrdiff_t d, const PanelHead *panel,
                       float *estimates, ptrdiff_t step, uint16_t *hits, ptrdiff_t hit_step,
                       const char *ahead)
{
#define EACH UNROLL for (int v = 0; v < SLOT_VECTORS; v++)
    const int split = n * SLOT_VECTORS <= 4; /* few sums would wait for each other */
    const char *codes = (const char *)(panel + 1);
    i32v sums[N_VISITORS][2][SLOT_VECTORS];
    UNROLL for (int r = 0; r < n; r++)
        EACH sums[r][0][v] = sums[r][1][v] = (i32v){0};
    ptrdiff_t g = 0;
    _Pragma("GCC unroll 2") do {
        __builtin_prefetch(ahead + 32 * g, 0, 2);
        UNROLL for (int half = 0; half < 2; half++) {
            i32v nibbles[SLOT_VECTORS];
            EACH nibbles[v] = (i32v)((u32v)load_i32(codes + 32 * g + v * VECTOR_BYTES) >> 4 * half
                                     & 0x0f0f0f0f);
            UNROLL for (int r = 0; r < n; r++) {
                i32v four = (int32_t)visitors[r].codes[g + half] + (i32v){0};
                EACH sums[r][half & split][v] =
                    dot_nibbles(sums[r][half & split][v], nibbles[v], four);
            }
        }
    } while ((g += 2) < d / 4);

    UNROLL for (int r = 0; r < n; r++) {
        unsigned within = 0;
        EACH {
            u32v total = joined(sums[r][0][v]) + (uint32_t)visitors[r].start;
            total += split ? joined(sums[r][1][v]) : (u32v){0};
            f32v product = __builtin_convertvector((i32v)(total << 16) >> 16, f32v);
            f32v estimate = fma32(product * load32(panel->scale + v * LANES32),
                                  splat32(visitors[r].factor),
                                  load32(panel->square + v * LANES32) + visitors[r].square);
            store32(estimates + r * step + v * LANES32, estimate);
            within |= at_most32(estimate, splat32(visitors[r].bound)) << v * LANES32;
        }
        hits[r * hit_step] = within;
    }
#undef EACH
}

static void scan_panels(const Visitor *visitors, int n_visitors, ptrdiff_t d, const void *panels,
                        const int32_t *listed, ptrdiff_t n, float *estimates, ptrdiff_t step,
                        uint16_t *hits, const char *ahead)
{
    const ptrdiff_t bytes = sizeof(PanelHead) + PANEL_SLOTS * d / 2;
    UNROLL for (int m = 1; m <= N_VISITORS; m++)
        for (ptrdiff_t i = 0; m == n_visitors && i < n; i++, ahead += bytes) {
            UNROLL for (size_t line = 0; line < sizeof(PanelHead); line += 64)
                __builtin_prefetch(ahead + line, 0, 2);
            scan_panel(m, visitors, d, (const PanelHead *)((const char *)panels + listed[i] * bytes),
                       estimates + i * PANEL_SLOTS, step, hits + i, n, ahead + sizeof(PanelHead));
        }
}

/* A gap is the upper half of a float32. Word i holds gap i, and then gap i + n / 2. */
static float pack_gaps(const float *estimates, ptrdiff_t n, uint32_t *gaps)
{
    f32v low = splat32(INFINITY), high = low;
    for (ptrdiff_t i = 0; i < n / 2; i += LANES32) {
        low = min32(load32(estimates + i), low);
        high = min32(load32(estimates + n / 2 + i), high);
    }
    low = min32(low, high);
    float least = low[0];
    UNROLL for (int lane = 1; lane < LANES32; lane++)
        least = low[lane] < least ? low[lane] : least;
    for (ptrdiff_t i = 0; i < n / 2; i += LANES32) {
        u32v first = (u32v)(load32(estimates + i) - least);
        u32v second = (u32v)(load32(estimates + n / 2 + i) - least);
        store32(gaps + i, (f32v)(first >> 16 | (second & 0xffff0000)));
    }
    return least;
}

static ptrdiff_t list_gaps(const uint32_t *gaps, ptrdiff_t n, float low, float high,
                           int32_t *places)
{
    ptrdiff_t found = 0;
    for (ptrdiff_t i = 0; i < n / 2; i += PANEL_SLOTS) {
        uint32_t bits = 0;
        UNROLL for (int v = 0; v < PANEL_SLOTS; v += LANES32) {
            u32v words = (u32v)load_i32(gaps + i + v);
            UNROLL for (int half = 0; half < 2; half++) {
                f32v gap = (f32v)(half ? words & 0xffff0000 : words << 16);
                bits |= (at_most32(gap, splat32(high)) & ~at_most32(gap, splat32(low)))
                        << (v + PANEL_SLOTS * half);
            }
        }
        for (; bits; bits &= bits - 1) {
            int bit = __builtin_ctz(bits);
            places[found++] = i + bit % PANEL_SLOTS + bit / PANEL_SLOTS * (n / 2);
        }
    }
    return found;
}
