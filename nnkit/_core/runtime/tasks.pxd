cdef enum:
    # Kernels shrink their tasks until there are this many, or a small multiple, so that threads
    # finish together. It never depends on the threads, since some sums' order follows from it.
    MANY_TASKS = 64
