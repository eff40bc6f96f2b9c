"""Searches of a KD-tree for one plain point, which cost less than the usual checks and set-up."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memcpy

from nnkit._core.kdtree.boxes cimport least_key
from nnkit._core.kdtree.build cimport MAX_DEPTH, Node, Tree, TreeView, fetch_children, fetch_leaf
from nnkit._core.metric.distance cimport (
    Distance, DistanceView, inner_key, keyed_distance, outer_key,
)
from nnkit._core.runtime.order cimport sort_hits
from nnkit._core.runtime.team cimport Team, tiles
from nnkit._core.runtime.tiles cimport LEAF_RUN, SHORT_IDS, VECTOR_PAD, Matrix

from nnkit._core.kdtree.nearest import nearest

cnp.import_array()

cdef enum:
    MAX_COLUMNS = 8
    # A search that reaches more leaves is left to a job, which releases the GIL.
    MAX_LEAVES = 64


cdef struct Found:
    Py_ssize_t n
    int32_t[SHORT_IDS + VECTOR_PAD] rows
    double[SHORT_IDS] distances  # if they were asked for


def few_nearest(Tree tree, Distance distance, point, k, Team team):
    """Return the distances and rows of a point's k nearest, or None to leave it to `nearest`.

    It takes what `few_hits` does. The results are (k,) for a 1-D point, and (1, k) for a row.
    """
    cdef cnp.npy_intp[2] shape = [1, tree.view.points.d]
    cdef double[MAX_COLUMNS] query
    if not (type(k) is int and 1 <= k <= min(tree.view.nodes[0].count, SHORT_IDS)
            and read_point(point, 2, shape[1], distance.metric.norm.periods, query)):
        return None
    cdef cnp.ndarray queries = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    memcpy(cnp.PyArray_GETPTR1(queries, 0), query, shape[1] * sizeof(double))
    cdef int n_axes = cnp.PyArray_NDIM(point) if cnp.PyArray_CheckExact(point) else 1
    shape[1] = k
    distances = cnp.PyArray_EMPTY(n_axes, &shape[2 - n_axes], cnp.NPY_DOUBLE, 0)
    rows = cnp.PyArray_EMPTY(n_axes, &shape[2 - n_axes], cnp.NPY_INT64, 0)
    nearest(tree, distance, queries, None, None, INFINITY, distances, rows, team)
    return distances, rows


def few_rows(Tree tree, Distance distance, point, r):
    """Return a list of the rows within r of a point, ascending, or None to leave it to `within`.

    The arguments may be anything. It takes only a plain number, and a plain 1-D point that is its
    own embedding: the metric may have a periodic box, but no other parameter.
    """
    cdef Found found
    cdef int64_t[SHORT_IDS] rows
    cdef Py_ssize_t i
    if not find(tree, distance, point, r, 1, False, &found):
        return None
    tiles.sort_ids(found.rows, found.n, rows, 1)
    return [rows[i] for i in range(found.n)]


def few_hits(Tree tree, Distance distance, point, r):
    """Do the same for a point or one row, and return offsets, distances and rows, nearest first."""
    cdef Found found
    cdef Py_ssize_t i
    if not find(tree, distance, point, r, 2, True, &found):
        return None
    cdef cnp.ndarray offsets = zeros(2, cnp.NPY_INT64), rows = zeros(found.n, cnp.NPY_INT64)
    cdef cnp.ndarray distances = zeros(found.n, cnp.NPY_DOUBLE)
    cdef int64_t* ids = <int64_t*>cnp.PyArray_GETPTR1(rows, 0)
    (<int64_t*>cnp.PyArray_GETPTR1(offsets, 1))[0] = found.n
    for i in range(found.n):
        ids[i] = found.rows[i]
    sort_hits(found.distances, ids, found.n)
    memcpy(cnp.PyArray_GETPTR1(distances, 0), found.distances, found.n * sizeof(double))
    return offsets, distances, rows


def few_count(Tree tree, Distance distance, point, r):
    """Do the same, and return only the (1,) count."""
    cdef Found found
    if not find(tree, distance, point, r, 2, False, &found):
        return None
    cdef cnp.ndarray count = zeros(1, cnp.NPY_INT64)
    (<int64_t*>cnp.PyArray_GETPTR1(count, 0))[0] = found.n
    return count


cdef inline object zeros(cnp.npy_intp n, int kind):
    return cnp.PyArray_ZEROS(1, &n, kind, 0)


cdef bint find(Tree tree, Distance distance, point, r, int most_axes, bint measures,
               Found* found) except -1:
    cdef double[MAX_COLUMNS] query
    cdef const double* periods = distance.metric.norm.periods
    return ((isinstance(r, float) or type(r) is int) and 0 <= r < 1e300
            and read_point(point, most_axes, tree.view.points.d, periods, query)
            and search(&tree.view, &distance.metric, query, r, measures, found))


cdef bint read_point(point, int most_axes, Py_ssize_t d, const double* periods,
                     double* query) except -1:
    cdef Py_ssize_t j, last
    cdef const char* item
    if d > MAX_COLUMNS:
        return False
    if cnp.PyArray_CheckExact(point):
        last = cnp.PyArray_NDIM(point) - 1
        if not (0 <= last < most_axes and cnp.PyArray_DIM(point, last) == d
                and cnp.PyArray_SIZE(point) == d and cnp.PyArray_ISBEHAVED_RO(point)
                and cnp.PyArray_TYPE(point) in (cnp.NPY_DOUBLE, cnp.NPY_FLOAT)):
            return False
        for j in range(d):
            item = <char*>cnp.PyArray_GETPTR1(point, 0) + j * cnp.PyArray_STRIDE(point, last)
            query[j] = (<double*>item)[0] if cnp.PyArray_ITEMSIZE(point) == 8 else (<float*>item)[0]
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


cdef bint search(const TreeView* tree, const DistanceView* metric, double* query, double radius,
                 bint measures, Found* found) noexcept nogil:
    """Return whether the search was small enough to finish."""
    cdef int64_t[MAX_DEPTH + 2] stack
    cdef (const Node*)[MAX_LEAVES] leaves
    cdef double[LEAF_RUN + VECTOR_PAD] keys
    cdef int64_t[LEAF_RUN + VECTOR_PAD] slots
    cdef const Node* node
    cdef Py_ssize_t i, at, n = 0, n_leaves = 0, n_stacked = 1, d = tree.points.d
    cdef double outer = outer_key(metric, radius)
    cdef double inner = -1 if measures else inner_key(metric, radius)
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
            fetch_children(tree, node)
            continue
        if n_leaves == MAX_LEAVES or node.count > LEAF_RUN:
            return False
        leaves[n_leaves], n_leaves = node, n_leaves + 1
        fetch_leaf(tree, node)
    for at in range(n_leaves):
        for i in range(tiles.scan_leaf(&metric.norm, query, &tree.points, leaves[at].link,
                                       leaves[at].count, outer, keys, slots)):
            if n == SHORT_IDS or tree.rows[slots[i]] > INT32_MAX:
                return False
            found.rows[n] = tree.rows[slots[i]]
            if keys[i] > inner:
                found.distances[n] = keyed_distance(metric, keys[i], &point, 0, &tree.points,
                                                    slots[i])
            n += keys[i] <= inner or found.distances[n] <= radius
    found.n = n
    return True
