"""Asking for huge pages, which spare a large and fresh block most of its page faults."""

cdef extern from * nogil:
    """
    #include <stdint.h>
    #include <sys/mman.h>

    enum { HUGE_PAGE = 2 << 20 };

    static inline void use_huge_pages(void *memory, size_t n_bytes)
    {
    #ifdef MADV_HUGEPAGE
        size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
        if (n_bytes >= skipped + HUGE_PAGE)
            madvise((char *)memory + skipped, n_bytes - skipped, MADV_HUGEPAGE);
    #endif
    }
    """
    enum: HUGE_PAGE
    void use_huge_pages(void* memory, size_t n_bytes)
