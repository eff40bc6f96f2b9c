from libc.stdint cimport int64_t, uint8_t


cdef inline void list_marked(const uint8_t* marks, const int64_t* items, Py_ssize_t first,
                             Py_ssize_t stop, int64_t* out) noexcept nogil:
    """List a span's items that are marked, or their places if `items` is NULL."""
    cdef Py_ssize_t i
    while stop > first and not marks[stop - 1]:  # so that no write lands in the next span's part
        stop -= 1
    for i in range(first, stop):
        out[0] = i if items == NULL else items[i]
        out += marks[i] != 0
