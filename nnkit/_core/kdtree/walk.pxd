"""A walk through a KD-tree (Friedman, Bentley and Finkel 1977) by a packet of nearby queries.

The queries share each box test and each fetch of a leaf. A walk yields the nodes that may hold a
point with a key within a lane's bound, which its caller may lower as it goes. Only a strictly
greater key prunes, so ties are always seen.

In a periodic box, each test measures to the query's nearest image. So a walk goes across a face
only where its ball does, and meets each point once however large the ball is.
"""

from libc.math cimport pow
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from nnkit._core.kdtree.build cimport MAX_DEPTH, Node, TreeView, fetch_children
from nnkit._core.runtime.matrix cimport value
from nnkit._core.runtime.team cimport tiles
from nnkit._core.runtime.tiles cimport MINKOWSKI, PACKET, Matrix, Norm, Packet, Sides


cdef struct Branch:
    int64_t node
    double split  # with `axis`, a plane that lies between the node and these lanes
    int32_t axis  # or negative for no plane
    uint32_t lanes


cdef struct Walk:
    Packet packet
    TreeView tree
    Matrix queries  # the packet's, by row
    bint encloses  # whether to use `packet.inner`
    uint32_t unbounded  # lanes that have yet to find a bound, and must take the nearer side first
    # If set, it may drop lanes or change their bounds for one node, before its box is tested. Only
    # boxes then prune, so points may have crossed the planes.
    uint32_t (*narrow)(Walk* walk, int64_t node, uint32_t lanes) noexcept nogil
    void* context
    int n_postponed
    Branch[2 * MAX_DEPTH] postponed


cdef inline Py_ssize_t walk_bytes(Py_ssize_t d) noexcept nogil:
    return 2 * PACKET * d * sizeof(double)


cdef inline void prepare_walk(Walk* walk, const TreeView* tree, const Norm* norm,
                              void* memory) noexcept nogil:
    """Get an idle walk ready, with `walk_bytes` of memory for its queries."""
    cdef Py_ssize_t d = tree.points.d
    memset(&walk.packet, 0, sizeof(Packet))
    memset(memory, 0, PACKET * d * sizeof(double))
    walk.packet.columns, walk.packet.d, walk.packet.kind = <double*>memory, d, norm.kind
    walk.packet.periods = norm.periods
    if norm.kind == MINKOWSKI:
        walk.packet.l2_share = pow(d, min(1 / norm.p - 0.5, 0.0))
    walk.queries = Matrix(<double*>memory + PACKET * d, 0, d, d, 1, False)
    walk.tree, walk.encloses, walk.unbounded, walk.n_postponed = tree[0], False, 0, 0
    walk.narrow = NULL


cdef inline double* lane_query(const Walk* walk, int lane) noexcept nogil:
    return <double*>walk.queries.data + lane * walk.queries.d


cdef inline void board(Walk* walk, int lane, const Matrix* queries, Py_ssize_t i) noexcept nogil:
    cdef double* query = lane_query(walk, lane)
    cdef Py_ssize_t j
    for j in range(queries.d):
        query[j] = walk.packet.columns[j * PACKET + lane] = value(queries, i, j)


cdef inline void start_walk(Walk* walk, int n_lanes) noexcept nogil:
    walk.queries.n = n_lanes
    walk.postponed[0] = Branch(0, 0, -1, (1ULL << n_lanes) - 1)
    walk.n_postponed = 1


cdef inline const Node* next_node(Walk* walk, uint32_t* visitors) noexcept nogil:
    """Return the next leaf and set the lanes that reach it, or return NULL at the end.

    If the walk `encloses`, a whole subtree with every key within a lane's inner one comes at once.
    """
    cdef const Packet* packet = &walk.packet
    cdef Branch* postponed = walk.postponed
    cdef const Node* node
    cdef const double* box
    cdef Py_ssize_t at
    cdef uint32_t lanes, inside, others
    cdef Sides sides
    cdef bint right
    cdef int n = walk.n_postponed
    while n > 0:
        n -= 1
        at, lanes = postponed[n].node, postponed[n].lanes
        if postponed[n].axis >= 0 and walk.narrow == NULL:
            lanes = tiles.touch_plane(packet, postponed[n].axis, postponed[n].split, lanes)
        while lanes:
            node, box = walk.tree.nodes + at, walk.tree.boxes + 2 * packet.d * at
            if node.axis >= 0:
                fetch_children(&walk.tree, node)
            if walk.narrow != NULL:
                lanes = walk.narrow(walk, at, lanes)
            lanes = tiles.touch_box(packet, box, lanes)
            if lanes == 0:
                break
            if node.axis < 0:
                visitors[0], walk.n_postponed = lanes, n
                return node
            inside = tiles.enclose_box(packet, box, lanes) if walk.encloses else 0
            if inside:
                postponed[n] = Branch(at, 0, -1, lanes ^ inside)
                visitors[0], walk.n_postponed = inside, n + 1
                return node

            # The packet goes first to the side that its lanes want, and stays together if it can.
            sides = tiles.take_sides(packet, node.axis, node.split, lanes)
            sides.far |= walk.unbounded & lanes
            others = sides.far or lanes
            right = (sides.right & others & -others) != 0
            others = lanes ^ sides.right if right else sides.right
            at = node.link + right
            if others & sides.far:
                postponed[n] = Branch(at, node.split, node.axis, others & sides.far)
                n += 1
            postponed[n] = Branch(node.link + 1 - right, node.split, -1 if others else node.axis,
                                  lanes)
            n += 1
            lanes ^= others & sides.far
    walk.n_postponed = 0
    return NULL
