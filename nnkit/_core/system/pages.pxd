"""Allocating in huge pages, which spare a large and fresh block most of its page faults."""

cdef extern from * nogil:
    """
    #include <stdlib.h>
    #ifdef __linux__
    #include <sys/mman.h>
    #endif

    enum { HUGE_PAGE = 2 << 20 };

    static inline void *malloc_huge(size_t n_bytes)
    {
    #ifdef MADV_HUGEPAGE
        void *memory;
        if (n_bytes >= HUGE_PAGE && posix_memalign(&memory, HUGE_PAGE, n_bytes) == 0) {
            madvise(memory, n_bytes, MADV_HUGEPAGE);
            return memory;
        }
    #endif
        return malloc(n_bytes);
    }
    """
    enum: HUGE_PAGE
    void* malloc_huge(size_t n_bytes)  # for `free` to release
