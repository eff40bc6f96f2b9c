/* Tiles over the points around a box, in float32 and in the box's own frame. */
#include "vector.h"

INLINE ptrdiff_t gather_as(NormKind kind, int single, const Vicinity *vicinity,
                           const Matrix *points, ptrdiff_t first, ptrdiff_t n, float *columns,
                           int64_t *slots)
{
    const Vicinity v = *vicinity;
    const ptrdiff_t step = points->column_step;
    const void *data = points->data;
    ptrdiff_t found = 0;
    for (ptrdiff_t i = 0; i < n; i += LANES64) {
        f64v places[NEAR_COLUMNS] = {0}, key = {0};
        UNROLL for (int j = 0; j < NEAR_COLUMNS; j++)
            if (j < v.d) {
                f64v x = get_lanes(data, j * step + first + i, single) - v.centre[j];
                if (v.crosses) {
                    i64v period = (i64v)splat64(v.periods[j]) | ((i64v)x & INT64_MIN);
                    x -= (f64v)(period & (i64v)(abs64(x) > 0.5 * v.periods[j]));
                }
                places[j] = x * v.unit;
                f64v gap = max64(abs64(places[j]) - v.halves[j], (f64v){0});
                key = canonical_add(kind, key, kind == SUM_SQUARES ? gap * gap : gap);
            }
        unsigned near = at_most64(key, splat64(v.outer)) & live_lanes(n - i);
        UNROLL for (int j = 0; j < NEAR_COLUMNS; j++)
            if (j < v.d)
                put_lanes(columns, j * v.step + found, 1, compress(places[j], near));
        store64(slots + found, compress((f64v)(lane_numbers() + (first + i)), near));
        found += __builtin_popcount(near);
    }
    return found;
}

static ptrdiff_t gather_near(const Vicinity *vicinity, const Matrix *points, ptrdiff_t first,
                             ptrdiff_t n, float *columns, int64_t *slots)
{
    return points->single
               ? FOR_KIND(vicinity->kind, gather_as, 1, vicinity, points, first, n, columns, slots)
               : FOR_KIND(vicinity->kind, gather_as, 0, vicinity, points, first, n, columns, slots);
}

/* Marks the keys up to a limit. Returns whether any other, or any padding, is up to the outer. */
INLINE int mark_as(NormKind kind, int wraps, ptrdiff_t d, const Vicinity *vicinity,
                   const float *query, const float *columns, ptrdiff_t n, float limit,
                   uint64_t *marks)
{
    const ptrdiff_t step = vicinity->step;
    const float outer = vicinity->outer;
    f32v q[NEAR_COLUMNS], periods[NEAR_COLUMNS];
    i32v others = {0};
    UNROLL for (int j = 0; j < NEAR_COLUMNS; j++) {
        q[j] = splat32(j < d ? query[j] : 0);
        periods[j] = splat32(j < d && wraps ? (float)(vicinity->periods[j] * vicinity->unit) : 0);
    }
    for (ptrdiff_t first = 0; first < n; first += 64) {
        uint64_t word = 0;
        UNROLL for (int at = 0; at < 64; at += LANES32) {
            f32v key = {0};
            UNROLL for (int j = 0; j < NEAR_COLUMNS; j++)
                if (j < d) {
                    f32v gap = q[j] - load32(columns + j * step + first + at);
                    if (wraps)
                        gap = min32(abs32(gap), periods[j] - abs32(gap));
                    key = add_difference32(kind, key, gap, (f32v){0});
                }
            word |= (uint64_t)at_most32(key, splat32(limit)) << at;
            others |= (i32v)(key <= limit) ^ (i32v)(key <= outer);
        }
        *marks++ = n - first < 64 ? word & (((uint64_t)1 << (n - first)) - 1) : word;
    }
    return at_most32((f32v)(others & (i32v)splat32(-1)), splat32(-1)) != 0;
}

static int mark_near(const Vicinity *vicinity, const float *query, const float *columns,
                     ptrdiff_t n, float limit, uint64_t *marks)
{
#define MARK(kind, wraps, d) mark_as(kind, wraps, d, vicinity, query, columns, n, limit, marks)
    if (vicinity->wraps)
        return FOR_KIND(vicinity->kind, MARK, 1, vicinity->d);
    return vicinity->d == 3 ? FOR_KIND(vicinity->kind, MARK, 0, 3)
                            : FOR_KIND(vicinity->kind, MARK, 0, vicinity->d);
#undef MARK
}

static int sift_near(const Vicinity *vicinity, const float *query, const float *columns,
                     ptrdiff_t n, uint64_t *near, uint64_t *sure)
{
    int is_doubtful = mark_near(vicinity, query, columns, n, vicinity->inner, sure);
    if (is_doubtful)
        mark_near(vicinity, query, columns, n, vicinity->outer, near);
    return is_doubtful;
}

static ptrdiff_t list_marked(const uint64_t *marks, ptrdiff_t n_words, const int32_t *ids,
                             int32_t *out)
{
    /* Going on past the last mark of a word spares most of the branches that cannot be foretold. */
    enum { AT_ONCE = 8 };
    ptrdiff_t found = 0;
    for (ptrdiff_t word = 0; word < n_words; word++, ids += 64) {
        uint64_t bits = marks[word];
        int32_t *next = out + found;
        found += __builtin_popcountll(bits);
        do {
            UNROLL for (int i = 0; i < AT_ONCE; i++) {
                *next++ = ids[__builtin_ctzll(bits | (uint64_t)1 << 63)];
                bits &= bits - 1;
            }
        } while (bits);
    }
    return found;
}
