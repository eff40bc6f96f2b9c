"""One small radius search in a KD-tree, which would cost less than setting up a job."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from nnkit._core.kdtree.boxes cimport least_key
from nnkit._core.kdtree.build cimport MAX_DEPTH, Node, Tree, TreeView
from nnkit._core.metric.distance cimport (
    Distance, DistanceView, inner_key, keyed_distance, outer_key,
)
from nnkit._core.runtime.matrix cimport address
from nnkit._core.runtime.team cimport prefetch, tiles
from nnkit._core.runtime.tiles cimport LEAF_RUN, SHORT_IDS, VECTOR_PAD, Matrix

cnp.import_array()

cdef enum:
    MAX_COLUMNS = 8
    # A search that reaches more leaves is left to a job, which releases the GIL.
    MAX_LEAVES = 64


def few_within(Tree tree, Distance distance, point, r):
    """Return a list of the rows within r of a point, ascending, or None to leave it to `within`.

    The arguments may be anything. It takes only a plain number, and a plain point that is its own
    embedding: the metric may have a periodic box, but no other parameter.
    """
    cdef double[MAX_COLUMNS] query
    cdef int64_t[SHORT_IDS] rows
    if not ((isinstance(r, float) or type(r) is int) and 0 <= r < 1e300
            and read_point(point, tree.view.points.d, distance.metric.norm.periods, query)):
        return None
    cdef Py_ssize_t i, n = search(&tree.view, &distance.metric, query, r, rows)
    return None if n < 0 else [rows[i] for i in range(n)]


cdef bint read_point(point, Py_ssize_t d, const double* periods, double* query) except -1:
    cdef Py_ssize_t j
    if d > MAX_COLUMNS:
        return False
    if cnp.PyArray_CheckExact(point):
        if not (cnp.PyArray_NDIM(point) == 1 and cnp.PyArray_DIM(point, 0) == d
                and cnp.PyArray_TYPE(point) == cnp.NPY_DOUBLE and cnp.PyArray_ISBEHAVED_RO(point)):
            return False
        for j in range(d):
            query[j] = (<double*>cnp.PyArray_GETPTR1(point, j))[0]
    elif type(point) in (list, tuple) and len(point) == d:
        for j in range(d):
            if not isinstance(point[j], float):
                return False
            query[j] = point[j]
    else:
        return False
    for j in range(d):
        if not (0 <= query[j] < periods[j] if periods != NULL and periods[j] < INFINITY
                else -1e150 <= query[j] <= 1e150):
            return False
    return True


cdef Py_ssize_t search(const TreeView* tree, const DistanceView* metric, double* query,
                       double radius, int64_t* rows) noexcept nogil:
    """Write the rows and return how many, or -1 if the search is not small."""
    cdef int64_t[MAX_DEPTH + 2] stack
    cdef (const Node*)[MAX_LEAVES] leaves
    cdef double[LEAF_RUN + VECTOR_PAD] keys
    cdef int64_t[LEAF_RUN + VECTOR_PAD] slots
    cdef int32_t[SHORT_IDS + VECTOR_PAD] found
    cdef const Node* node
    cdef Py_ssize_t i, j, at, n = 0, n_leaves = 0, n_stacked = 1, d = tree.points.d
    cdef double outer = outer_key(metric, radius), inner = inner_key(metric, radius)
    cdef Matrix point = Matrix(query, 1, d, d, 1, False)
    stack[0] = 0
    while n_stacked:  # the leaves are listed first, so that they are all fetched at once
        n_stacked -= 1
        at = stack[n_stacked]
        node = tree.nodes + at
        if node.count == 0 or outer < least_key(&metric.norm, query, query,
                                                tree.boxes + 2 * d * at, d):
            continue
        if node.axis >= 0:
            stack[n_stacked], stack[n_stacked + 1] = node.link + 1, node.link
            n_stacked += 2
            continue
        if n_leaves == MAX_LEAVES or node.count > LEAF_RUN:
            return -1
        leaves[n_leaves], n_leaves = node, n_leaves + 1
        for i in range((node.count + 7) >> 3):
            prefetch(tree.rows + node.link + 8 * i)
            for j in range(d):
                prefetch(address(&tree.points, node.link + 8 * i, j))
    for at in range(n_leaves):
        for i in range(tiles.scan_leaf(&metric.norm, query, &tree.points, leaves[at].link,
                                       leaves[at].count, outer, keys, slots)):
            if n == SHORT_IDS or tree.rows[slots[i]] > INT32_MAX:
                return -1
            found[n] = tree.rows[slots[i]]
            n += keys[i] <= inner or radius >= keyed_distance(metric, keys[i], &point, 0,
                                                              &tree.points, slots[i])
    tiles.sort_ids(found, n, rows, 1)
    return n
