cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from nnkit._core.runtime.tiles cimport Matrix, Tiles


cdef extern from * nogil:
    """
    #define fetch_add(counter, n) __atomic_fetch_add(counter, n, __ATOMIC_RELAXED)
    /* Without a side effect, gcc drops the calls to a function that only prefetches. */
    #define prefetch_line(address) ({ __builtin_prefetch(address); __asm__ volatile(""); })
    """
    int64_t fetch_add(int64_t* counter, int64_t n)
    void prefetch "prefetch_line" (const void* address)
    int count_bits "__builtin_popcountll" (unsigned long long bits)
    int lowest_bit "__builtin_ctzll" (unsigned long long bits)

cdef const Tiles* tiles

cdef enum:
    MAX_HOLDS = 16


cdef struct Hold:
    const void* field
    PyObject* owner


cdef class Arena:
    cdef void* blocks
    cdef Hold[MAX_HOLDS] held  # inline, so that a single query allocates nothing for it
    cdef int n_held

    cdef void* allocate(self, Py_ssize_t n_bytes) except NULL
    cdef int hold(self, const void* field, object owner) except -1
    cdef int hold_array(self, void* pointer, cnp.ndarray array) except -1
    cdef int hold_matrix(self, Matrix* matrix, cnp.ndarray array) except -1


cdef class Job(Arena):
    cdef Py_ssize_t round
    cdef str label  # of its progress bar, or None for no bar

    cdef bint step(self, int worker, Py_ssize_t task, Py_ssize_t step) noexcept nogil


cdef class Team:
    cdef public Py_ssize_t n_jobs

    cpdef int size(self) except -1
    cdef int workers(self, double nanoseconds) except -1
    cdef void run_whole(self, Job job, Py_ssize_t n_tasks, int n_workers) noexcept
    cdef int run(self, Job job, Py_ssize_t n_tasks, int n_workers, Py_ssize_t n_rounds=*) except -1


cdef inline bint is_set(const uint64_t* bits, Py_ssize_t i) noexcept nogil:
    return (bits[i >> 6] >> (i & 63)) & 1


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return ceil_div(a, b) * b


cdef inline Py_ssize_t clamp(Py_ssize_t x, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    return max(low, min(x, high))
