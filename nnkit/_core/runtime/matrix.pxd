"""Access to `Matrix` structs, whichever their precision. `Arena.hold_matrix` makes them."""

from nnkit._core.runtime.tiles cimport Matrix


cdef inline Py_ssize_t item_size(bint single) noexcept nogil:
    return 4 if single else 8


cdef inline void* address(const Matrix* matrix, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t at = i * matrix.row_step + j * matrix.column_step
    return <char*>matrix.data + at * item_size(matrix.single)


cdef inline Matrix part(const Matrix* matrix, Py_ssize_t i, Py_ssize_t n, Py_ssize_t j,
                        Py_ssize_t d) noexcept nogil:
    """Return n rows from row i, and d columns from column j."""
    return Matrix(address(matrix, i, j), n, d, matrix.row_step, matrix.column_step, matrix.single)


cdef inline Matrix transposed(const Matrix* m) noexcept nogil:
    return Matrix(m.data, m.d, m.n, m.column_step, m.row_step, m.single)


cdef inline double value(const Matrix* matrix, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t at = i * matrix.row_step + j * matrix.column_step
    return (<float*>matrix.data)[at] if matrix.single else (<double*>matrix.data)[at]


cdef inline void assign(const Matrix* matrix, Py_ssize_t i, Py_ssize_t j, double x) noexcept nogil:
    cdef Py_ssize_t at = i * matrix.row_step + j * matrix.column_step
    if matrix.single:
        (<float*>matrix.data)[at] = <float>x
    else:
        (<double*>matrix.data)[at] = x


cdef inline void read_row(const Matrix* matrix, Py_ssize_t i, double* out) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(matrix.d):
        out[j] = value(matrix, i, j)


cdef inline void add_to(const Matrix* totals, const Matrix* terms) noexcept nogil:
    """Add to float64 totals. Rows are contiguous on both sides."""
    cdef Py_ssize_t i, j, d = terms.d
    cdef double* total
    cdef const void* row
    for i in range(terms.n):
        total, row = <double*>address(totals, i, 0), address(terms, i, 0)
        if terms.single:
            for j in range(d):
                total[j] += (<float*>row)[j]
        else:
            for j in range(d):
                total[j] += (<double*>row)[j]
