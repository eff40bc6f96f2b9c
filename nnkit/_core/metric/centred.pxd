from nnkit._core.metric.distance cimport DistanceView
from nnkit._core.runtime.tiles cimport SUM_SLAB, Centred, Pairing, Recipe, StoredRows

cdef enum:
    # Narrower rows cost little beside their roots and stores, whichever tile takes them.
    LEAST_CENTRED_COLUMNS = 24


cdef Recipe recipe_for(const DistanceView* metric, Pairing pairing, bint single,
                       Py_ssize_t d) noexcept nogil
cdef void write_rows(const Recipe* recipe, Py_ssize_t begin, const StoredRows* points,
                     Py_ssize_t first, Py_ssize_t n, Centred out) noexcept nogil
cdef void write_panels(const Recipe* recipe, Py_ssize_t begin, const StoredRows* points,
                       Py_ssize_t first, Py_ssize_t n, Centred out, void* rows) noexcept nogil


cdef inline Py_ssize_t slab_width(const Recipe* recipe, Py_ssize_t begin) noexcept nogil:
    return min(recipe.d - begin, <Py_ssize_t>SUM_SLAB)


cdef inline Centred centred_from(const Recipe* recipe, Py_ssize_t begin, Centred points,
                                 Py_ssize_t i) noexcept nogil:
    """Return a slab's points from the i-th on, which begins a panel if they are in panels."""
    cdef Py_ssize_t size = 4 if recipe.single else 8
    return Centred(<char*>points.values + i * slab_width(recipe, begin) * size,
                   <char*>points.sizes + i * size)
