/* Tiles that test a packet of queries, across lanes, against one box or plane. */
#include "vector.h"

/* Vectors that are tested together. More would waste work on lanes that are not in use. */
enum { BOX_VECTORS = 2, BOX_RUN = BOX_VECTORS * LANES64 };

/* A lane minds which side comes first if the plane's key is over 1 / FAR of its bound. A larger
 * value breaks up more packets, and a smaller one leaves bounds loose for longer. */
enum { FAR = 4 };

INLINE void box_keys(NormKind kind, int farthest, const Packet *packet, int first,
                     const double *box, f64v *keys)
{
    const ptrdiff_t d = packet->d;
    UNROLL for (int v = 0; v < BOX_VECTORS; v++)
        keys[v] = (f64v){0};
    for (ptrdiff_t j = 0; j < d; j++) {
        f64v low = splat64(box[j]), high = splat64(box[d + j]);
        UNROLL for (int v = 0; v < BOX_VECTORS; v++) {
            f64v q = load64(packet->columns + j * PACKET + first + v * LANES64);
            f64v gap = farthest ? max64(q - low, high - q) : q - min64(max64(q, low), high);
            keys[v] = kind == SUM_SQUARES ? fma64(gap, gap, keys[v])
                                          : canonical_add(kind, keys[v], abs64(gap));
        }
    }
}

INLINE uint32_t test_box(NormKind kind, int farthest, const Packet *packet, const double *box,
                         uint32_t lanes)
{
    const double *limits = farthest ? packet->inner : packet->bounds;
    uint32_t passed = 0;
    for (uint32_t left = lanes; left;) {
        int first = __builtin_ctz(left) / BOX_RUN * BOX_RUN;
        left &= ~(((1u << BOX_RUN) - 1) << first);
        f64v keys[BOX_VECTORS], squares[BOX_VECTORS];
        box_keys(kind == MINKOWSKI ? MAX_ABSOLUTE : kind, farthest, packet, first, box, keys);
        if (kind == MINKOWSKI)
            box_keys(SUM_SQUARES, 0, packet, first, box, squares);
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
    if (packet->kind == MINKOWSKI)
        return test_box(MINKOWSKI, 0, packet, box, lanes);
    return FOR_KIND(packet->kind, test_box, 0, packet, box, lanes);
}

static uint32_t enclose_box(const Packet *packet, const double *box, uint32_t lanes)
{
    NormKind kind = packet->kind == MINKOWSKI ? SUM_ABSOLUTE : packet->kind;
    return FOR_KIND(kind, test_box, 1, packet, box, lanes);
}

INLINE f64v plane_key(const Packet *packet, f64v gap)
{
    return packet->kind == SUM_SQUARES ? gap * gap : abs64(gap);
}

static uint32_t touch_plane(const Packet *packet, ptrdiff_t axis, double split, uint32_t lanes)
{
    uint32_t passed = 0;
    UNROLL for (int at = 0; at < PACKET; at += LANES64) {
        f64v key = plane_key(packet, load64(packet->columns + axis * PACKET + at) - split);
        passed |= at_most64(key, load64(packet->bounds + at)) << at;
    }
    return passed & lanes;
}

static Sides take_sides(const Packet *packet, ptrdiff_t axis, double split, uint32_t lanes)
{
    uint32_t left = 0, far = 0;
    UNROLL for (int at = 0; at < PACKET; at += LANES64) {
        f64v gap = load64(packet->columns + axis * PACKET + at) - split;
        left |= at_most64(gap, (f64v){0}) << at;
        far |= at_most64(load64(packet->bounds + at), (double)FAR * plane_key(packet, gap)) << at;
    }
    return (Sides){~left & lanes, far & lanes};
}
