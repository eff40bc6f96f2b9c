from nnkit._core.metric.distance cimport DistanceView
from nnkit._core.runtime.tiles cimport Centred, Pairing, Recipe, StoredRows

cdef enum:
    # Narrower rows cost little beside their roots and stores, whichever tile takes them.
    LEAST_CENTRED_COLUMNS = 24


cdef Recipe recipe_for(const DistanceView* metric, Pairing pairing, bint single,
                       Py_ssize_t d) noexcept nogil
cdef void write_rows(const Recipe* recipe, const StoredRows* points, Py_ssize_t first, Py_ssize_t n,
                     Centred out, void* decoded) noexcept nogil
cdef void write_panels(const Recipe* recipe, const StoredRows* points, Py_ssize_t first,
                       Py_ssize_t n, Centred out, void* decoded, void* rows) noexcept nogil


cdef inline Centred centred_from(const Recipe* recipe, Centred points, Py_ssize_t i) noexcept nogil:
    """Return the points from the i-th on, which begins a panel if they are in panels."""
    cdef Py_ssize_t size = 4 if recipe.single else 8
    return Centred(<char*>points.values + i * recipe.d * size, <char*>points.sizes + i * size)
