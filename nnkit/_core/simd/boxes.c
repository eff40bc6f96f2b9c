/* Tiles that test a packet of queries, across lanes, against one box or plane. */
#include "vector.h"

/* Vectors that are tested together. More would waste work on lanes that are not in use. */
enum { BOX_VECTORS = 2, BOX_RUN = BOX_VECTORS * LANES64 };

/* A lane minds which side comes first if the plane's key is over 1 / FAR of its bound. A larger
 * value breaks up more packets, and a smaller one leaves bounds loose for longer. */
enum { FAR = 4 };

/* In a periodic box, the way round is shortest to the point that is farthest directly. */
INLINE f64v box_gap(int farthest, const double *periods, ptrdiff_t j, f64v q, f64v low, f64v high)
{
    f64v near = q - min64(max64(q, low), high), far = max64(q - low, high - q);
    if (!periods)
        return farthest ? far : near;
    return farthest ? min64(min64(far, periods[j] - abs64(near)), splat64(0.5 * periods[j]))
                    : min64(abs64(near), periods[j] - far);
}

INLINE void box_keys(NormKind kind, int farthest, const double *periods, const Packet *packet,
                     int first, const double *box, f64v *keys)
{
    const ptrdiff_t d = packet->d;
    UNROLL for (int v = 0; v < BOX_VECTORS; v++)
        keys[v] = (f64v){0};
    for (ptrdiff_t j = 0; j < d; j++) {
        f64v low = splat64(box[j]), high = splat64(box[d + j]);
        UNROLL for (int v = 0; v < BOX_VECTORS; v++) {
            f64v q = load64(packet->columns + j * PACKET + first + v * LANES64);
            f64v gap = box_gap(farthest, periods, j, q, low, high);
            keys[v] = kind == SUM_SQUARES ? fma64(gap, gap, keys[v])
                                          : canonical_add(kind, keys[v], abs64(gap));
        }
    }
}

INLINE uint32_t test_box(NormKind kind, int farthest, const double *periods, const Packet *packet,
                         const double *box, uint32_t lanes)
{
    const double *limits = farthest ? packet->inner : packet->bounds;
    uint32_t passed = 0;
    for (uint32_t left = lanes; left;) {
        int first = __builtin_ctz(left) / BOX_RUN * BOX_RUN;
        left &= ~(((1u << BOX_RUN) - 1) << first);
        f64v keys[BOX_VECTORS], squares[BOX_VECTORS];
        box_keys(kind == MINKOWSKI ? MAX_ABSOLUTE : kind, farthest, periods, packet, first, box,
                 keys);
        if (kind == MINKOWSKI)
            box_keys(SUM_SQUARES, 0, periods, packet, first, box, squares);
        UNROLL for (int v = 0; v < BOX_VECTORS; v++) {
            if (kind == MINKOWSKI) /* less 1e-150, since squares that underflow can round up */
                keys[v] = max64(keys[v], sqrt64(squares[v]) * packet->l2_share - 1e-150);
            int at = first + v * LANES64;
            passed |= at_most64(keys[v], load64(limits + at)) << at;
        }
    }
    return passed & lanes;
}

static uint32_t touch_box(const Packet *packet, const double *box, uint32_t lanes)
{
    const double *periods = packet->periods;
    if (packet->kind == MINKOWSKI)
        return test_box(MINKOWSKI, 0, periods, packet, box, lanes);
    return periods ? FOR_KIND(packet->kind, test_box, 0, periods, packet, box, lanes)
                   : FOR_KIND(packet->kind, test_box, 0, NULL, packet, box, lanes);
}

static uint32_t enclose_box(const Packet *packet, const double *box, uint32_t lanes)
{
    NormKind kind = packet->kind == MINKOWSKI ? SUM_ABSOLUTE : packet->kind;
    const double *periods = packet->periods;
    return periods ? FOR_KIND(kind, test_box, 1, periods, packet, box, lanes)
                   : FOR_KIND(kind, test_box, 1, NULL, packet, box, lanes);
}

INLINE f64v plane_key(const Packet *packet, f64v gap)
{
    return packet->kind == SUM_SQUARES ? gap * gap : abs64(gap);
}

INLINE uint32_t test_plane(const double *periods, const Packet *packet, ptrdiff_t axis,
                           double split, uint32_t lanes)
{
    uint32_t passed = 0;
    UNROLL for (int at = 0; at < PACKET; at += LANES64) {
        f64v q = load64(packet->columns + axis * PACKET + at), gap = q - split;
        if (periods) {
            /* The way round passes a face. Beyond half the box, `take_sides` swaps the sides. */
            f64v face = periods[axis] - max64(q, periods[axis] - q);
            gap = select64((i64v)(abs64(gap) > 0.5 * periods[axis]), (f64v){0},
                           min64(abs64(gap), face));
        }
        passed |= at_most64(plane_key(packet, gap), load64(packet->bounds + at)) << at;
    }
    return passed & lanes;
}

static uint32_t touch_plane(const Packet *packet, ptrdiff_t axis, double split, uint32_t lanes)
{
    const double *periods = packet->periods;
    return periods && periods[axis] < INFINITY ? test_plane(periods, packet, axis, split, lanes)
                                               : test_plane(NULL, packet, axis, split, lanes);
}

INLINE Sides sides_of(const double *periods, const Packet *packet, ptrdiff_t axis, double split,
                      uint32_t lanes)
{
    uint32_t left = 0, far = 0;
    UNROLL for (int at = 0; at < PACKET; at += LANES64) {
        f64v gap = load64(packet->columns + axis * PACKET + at) - split;
        left |= at_most64(gap, (f64v){0}) << at;
        if (periods) /* it is the query's nearest image that takes a side */
            left ^= (~at_most64(abs64(gap), splat64(0.5 * periods[axis])) & live_lanes(LANES64))
                    << at;
        f64v key = plane_key(packet, nearest_image(gap, periods, axis));
        far |= at_most64(load64(packet->bounds + at), (double)FAR * key) << at;
    }
    return (Sides){~left & lanes, far & lanes};
}

static Sides take_sides(const Packet *packet, ptrdiff_t axis, double split, uint32_t lanes)
{
    const double *periods = packet->periods;
    return periods ? sides_of(periods, packet, axis, split, lanes)
                   : sides_of(NULL, packet, axis, split, lanes);
}
