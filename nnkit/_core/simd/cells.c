/* The inverted file's tiles. They only estimate.
 *
 * Four bits of a slot's code index a table of their product with the query, and one byte shuffle
 * looks up a vector of those (André, Kermarrec and Le Scouarnec 2015).
 */
#include "vector.h"

enum {
    SLOT_VECTORS = PANEL_SLOTS / LANES32,
    /* The codes of MIX_ALIGNMENT coordinates. Their tables are as many bytes for the low nibbles,
     * and then for the high ones. */
    CHUNK_BYTES = 64,
    /* Eight entries are summed in a byte, before that is widened. */
    RUN_CHUNKS = VECTOR_BYTES / 16,
    /* Each is raised by this, and so their sum by 128, which keeps a signed sum in its own byte. */
    ENTRY_BIAS = 16,
    /* How far ahead codes are fetched: in bytes along a cell, and in rows of a list. */
    FETCHED_BYTES = 1536,
    FETCHED_ROWS = 6,
};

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

static float squared_gap(const float *row, const float *centre, ptrdiff_t d)
{
    f32v sums[MIX_ALIGNMENT / LANES32] = {0}, sum = {0};
    for (ptrdiff_t j = 0; j < d; j += MIX_ALIGNMENT)
        UNROLL for (int v = 0; v < MIX_ALIGNMENT / LANES32; v++) {
            f32v gap = load32(row + j + v * LANES32) - load32(centre + j + v * LANES32);
            sums[v] = fma32(gap, gap, sums[v]);
        }
    UNROLL for (int v = 0; v < MIX_ALIGNMENT / LANES32; v++)
        sum += sums[v];
    return total32(sum);
}

static void code_slot(const float *row, const float *centre, ptrdiff_t d, int n_planes,
                      float offset, PanelHead *panel, int slot)
{
    /* Each plane is the sign of what the planes before it leave, at half their size. These first
     * sizes, in deviations, fit normal values best. */
    static const float sizes[MAX_PLANES] = {0.8f, 0.996f, 1.172f};
    const float square = squared_gap(row, centre, d);
    const float size = sizes[n_planes - 1] * sqrtf(square / d);
    /* Sums come out with the even bytes first. */
    uint8_t *out = (uint8_t *)(panel + 1) + slot % 8 * 2 + slot / 8;
    f32v with_residual = {0}, with_centre = {0};
    for (ptrdiff_t j = 0; j < d; j += MIX_ALIGNMENT) {
        uint32_t bits[MAX_PLANES] = {0};
        UNROLL for (int v = 0; v < MIX_ALIGNMENT; v += LANES32) {
            f32v middle = load32(centre + j + v), gap = load32(row + j + v) - middle, code = {0};
            UNROLL for (int p = 0; p < MAX_PLANES; p++)
                if (p < n_planes) {
                    i32v sign = (i32v)(gap - code * size) & INT32_MIN;
                    f32v step = (f32v)(sign | (i32v)splat32(1.0f / (1 << p)));
                    bits[p] |= at_most32((f32v){0}, step) << v;
                    code += step;
                }
            with_residual = fma32(gap, code, with_residual);
            with_centre = fma32(middle, code, with_centre);
        }
        for (int p = 0; p < n_planes; p++)
            UNROLL for (int b = 0; b < 4; b++)
                out[((p * d + j) / 8 + b) * PANEL_SLOTS] = bits[p] >> 8 * b;
    }
    /* At this scale the coding error is at right angles to the residual (Gao and Long 2024). */
    const float product = total32(with_residual), scale = product > 0 ? square / product : 0;
    panel->scale[slot] = scale;
    panel->square[slot] = square + 2 * scale * total32(with_centre) + offset;
}

static float make_tables(const float *row, ptrdiff_t d, int n_planes, float spread, uint8_t *tables)
{
    enum { FRACTION = 7 }; /* bits below an entry's unit, in the 16-bit sums */
    static const int16_t patterns[3][8] = {{-1, 1, -1, 1, -1, 1, -1, 1},
                                           {-1, -1, 1, 1, -1, -1, 1, 1},
                                           {-1, -1, -1, -1, 1, 1, 1, 1}};
    u16v signs[3];
    for (int b = 0; b < 3; b++)
        for (int at = 0; at < VECTOR_BYTES; at += 16)
            memcpy((char *)&signs[b] + at, patterns[b], 16);
    f32v squares = {0};
    for (ptrdiff_t j = 0; j < d; j += LANES32)
        squares = fma32(load32(row + j), load32(row + j), squares);
    const float step = 2 * sqrtf(total32(squares) / d) / spread;
    const float inverse = step > FLT_MIN ? (1 << FRACTION) / step : 0;
    for (ptrdiff_t j = 0; j < d; j += MIX_ALIGNMENT) {
        int16_t fixed[MIX_ALIGNMENT];
        for (int i = 0; i < MIX_ALIGNMENT; i++)
            fixed[i] = (int32_t)(row[j + i] * inverse);
        /* Each 16 bytes of `eight` make two tables. A 16-bit lane makes two entries of each. */
        UNROLL for (int v = 0; v < CHUNK_BYTES; v += VECTOR_BYTES)
            UNROLL for (int half = 0; half < 2; half++) {
                u8v eight = (u8v)load_i32((const char *)fixed + v);
                u16v values[4], sums = {0};
                UNROLL for (int b = 0; b < 4; b++) {
                    uint16_t place = 0x0100 + 0x0202 * (4 * half + b);
                    values[b] = (u16v)look_up(eight, (u8v)(place + (u16v){0}));
                }
                UNROLL for (int b = 1; b < 4; b++)
                    sums += values[b] * signs[b - 1];
                UNROLL for (int p = 0; p < MAX_PLANES; p++) {
                    u16v rounded = sums + (uint16_t)(1 << (FRACTION + p - 1));
                    u16v even = (u16v)((i16v)(rounded - values[0]) >> (FRACTION + p));
                    u16v odd = (u16v)((i16v)(rounded + values[0]) >> (FRACTION + p));
                    if (p < n_planes)
                        store32(tables + 4 * (p * d + j) + half * CHUNK_BYTES + v,
                                (f32v)((u8v)((even & 255) | odd << 8) + ENTRY_BIAS));
                }
            }
    }
    return -2 * step;
}

/* Adds up to a run of chunks. `wholes` takes byte sums in pairs, and `odds` the upper of each. */
INLINE void sum_run(int n, int n_chunks, const Visitor *visitors, const uint8_t *codes,
                    ptrdiff_t at, u16v *wholes, u16v *odds)
{
    u8v sums[MAX_VISITORS];
    UNROLL for (int r = 0; r < n; r++)
        sums[r] = (uint8_t)(8 * ENTRY_BIAS / RUN_CHUNKS * (RUN_CHUNKS - n_chunks)) + (u8v){0};
    UNROLL for (int c = 0; c < n_chunks; c++) {
        __builtin_prefetch(codes + at + c * CHUNK_BYTES + FETCHED_BYTES);
        UNROLL for (int v = 0; v < CHUNK_BYTES; v += VECTOR_BYTES) {
            u8v both = (u8v)load_i32(codes + at + c * CHUNK_BYTES + v);
            u8v low = both & 15, high = (u8v)((u16v)both >> 4) & 15;
            UNROLL for (int r = 0; r < n; r++) {
                const uint8_t *tables = visitors[r].tables + 2 * (at + c * CHUNK_BYTES) + v;
                sums[r] += look_up((u8v)load_i32(tables), low) +
                           look_up((u8v)load_i32(tables + CHUNK_BYTES), high);
                IN_REGISTER(sums[r]);
            }
        }
    }
    UNROLL for (int r = 0; r < n; r++) {
        wholes[r] += (u16v)sums[r];
        odds[r] += (u16v)sums[r] >> 8;
    }
}

INLINE void scan_listed(int n, const Visitor *given, ptrdiff_t n_bits, const char *panels,
                        const int32_t *listed, ptrdiff_t n_panels, float *estimates, ptrdiff_t step,
                        uint16_t *hits)
{
    enum { RUN_BYTES = RUN_CHUNKS * CHUNK_BYTES };
    const ptrdiff_t n_bytes = PANEL_SLOTS * n_bits / 8, whole = n_bytes - n_bytes % RUN_BYTES;
    const uint16_t bias = -128 * (whole / RUN_BYTES + (n_bytes - whole) / CHUNK_BYTES);
    Visitor visitors[MAX_VISITORS];
    memcpy(visitors, given, n * sizeof *given);
    for (ptrdiff_t i = 0; i < n_panels; i++) {
        const PanelHead *panel = (const void *)(panels + listed[i] * (sizeof *panel + n_bytes));
        UNROLL for (int line = 0; line < 3; line++)
            __builtin_prefetch((const char *)panel + 64 * line + FETCHED_BYTES);
        u16v wholes[MAX_VISITORS], odds[MAX_VISITORS];
        UNROLL for (int r = 0; r < n; r++)
            wholes[r] = (uint16_t)(257u * bias) + (u16v){0}, odds[r] = bias + (u16v){0};
        ptrdiff_t at = 0;
        for (; at < whole; at += RUN_BYTES)
            sum_run(n, RUN_CHUNKS, visitors, (const uint8_t *)(panel + 1), at, wholes, odds);
        for (; RUN_CHUNKS > 1 && at < n_bytes; at += CHUNK_BYTES)
            sum_run(n, 1, visitors, (const uint8_t *)(panel + 1), at, wholes, odds);

        UNROLL for (int r = 0; r < n; r++) {
            i32v products[SLOT_VECTORS];
            unsigned within = 0;
            fold_sums(wholes[r] - (odds[r] << 8), odds[r], products);
            UNROLL for (int v = 0; v < SLOT_VECTORS; v++) {
                f32v product = __builtin_convertvector(products[v], f32v);
                product *= load32(panel->scale + v * LANES32);
                f32v square = load32(panel->square + v * LANES32);
                f32v estimate = fma32(product, splat32(visitors[r].factor), square);
                store32(estimates + r * step + i * PANEL_SLOTS + v * LANES32, estimate);
                within |= at_most32(estimate, splat32(visitors[r].bound)) << v * LANES32;
            }
            hits[r * n_panels + i] = within;
        }
    }
}

static void scan_panels(const Visitor *visitors, int n_visitors, ptrdiff_t n_bits,
                        const void *panels, const int32_t *listed, ptrdiff_t n, float *estimates,
                        ptrdiff_t step, uint16_t *hits)
{
    UNROLL for (int m = 1; m <= MAX_VISITORS; m++)
        if (m == n_visitors)
            scan_listed(m, visitors, n_bits, panels, listed, n, estimates, step, hits);
}

/* A gap is the upper half of a float32. In each run of 32, word i holds gaps i and i + 16. */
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
        const float *run = estimates + i + i / 16 * 16;
        u32v first = (u32v)(load32(run) - least), second = (u32v)(load32(run + 16) - least);
        store32(gaps + i, (f32v)(first >> 16 | (second & 0xffff0000)));
    }
    return least;
}

INLINE f32v gaps_at(const uint32_t *run, int first)
{
    u32v words = (u32v)load_i32(run + first % 16);
    return (f32v)(first < 16 ? words << 16 : words & 0xffff0000);
}

/* Says whether a run has a gap above `low` and up to `high`, which are given by their upper halves.
 * Those order as the gaps do. */
INLINE uint64_t has_gap(const uint32_t *run, int16_t low, int16_t high)
{
    i16v within = {0};
    UNROLL for (int v = 0; v < 16; v += LANES32) {
        i16v halves = (i16v)load_i32(run + v);
        within |= (halves > low) ^ (halves > high);
    }
    return at_most32((f32v)((i32v)within == 0), (f32v){0}) != 0; /* all ones is NaN */
}

INLINE int16_t upper_half(float x) { return ((i32v)splat32(x))[0] >> 16; }

static ptrdiff_t list_gaps(const uint32_t *gaps, ptrdiff_t n, float low, float high,
                           int32_t *places)
{
    ptrdiff_t found = 0;
    for (ptrdiff_t first = 0; first < n / 32; first += 64) {
        uint64_t runs = 0; /* noted without a branch, which would often be mispredicted */
        for (ptrdiff_t r = 0; r < 64 && first + r < n / 32; r++)
            runs |= has_gap(gaps + 16 * (first + r), upper_half(low), upper_half(high)) << r;
        for (; runs; runs &= runs - 1) {
            const ptrdiff_t i = 16 * (first + __builtin_ctzll(runs));
            uint32_t bits = 0;
            UNROLL for (int v = 0; v < 32; v += LANES32) {
                const f32v gap = gaps_at(gaps + i, v);
                bits |= (at_most32(gap, splat32(high)) & ~at_most32(gap, splat32(low))) << v;
            }
            for (; bits; bits &= bits - 1)
                places[found++] = 2 * i + __builtin_ctz(bits);
        }
    }
    return found;
}

static void refine_rows(const Codes *query, const void *codes, ptrdiff_t d, const int64_t *rows,
                        ptrdiff_t n, double *estimates)
{
    const ptrdiff_t length = sizeof(RowHead) + d;
    for (ptrdiff_t i = -FETCHED_ROWS; i < n; i++) {
        if (i + FETCHED_ROWS < n) {
            const char *ahead = (const char *)codes + rows[i + FETCHED_ROWS] * length;
            for (ptrdiff_t j = 0; j < length; j += 64)
                __builtin_prefetch(ahead + j);
            __builtin_prefetch(ahead + length - 1);
        }
        if (i < 0)
            continue;
        const RowHead *head = (const void *)((const char *)codes + rows[i] * length);
        i32v dots = {0};
        for (ptrdiff_t j = 0; j < d; j += VECTOR_BYTES)
            dots = dot_bytes(dots, load_i32((const char *)(head + 1) + j),
                             load_i32(query->bytes + j));
        int32_t dot = query->start[0];
        for (int lane = 0; lane < LANES32; lane++)
            dot += dots[lane];
        estimates[i] =
            (double)query->square[0] + head->square - 2.0 * query->scale[0] * head->scale * dot;
    }
}
