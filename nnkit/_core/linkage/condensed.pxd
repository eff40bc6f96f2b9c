cdef inline Py_ssize_t row_start(Py_ssize_t n, Py_ssize_t i) noexcept nogil:
    """Return the place of entry (i, j), for any j > i, less j."""
    return i * (2 * n - i - 3) // 2 - 1
