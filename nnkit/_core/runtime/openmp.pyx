"""What OpenMP allows. Importing this loads and starts its library, and nothing else."""

cdef extern from "system/forks.h" nogil:
    int guard_fork()

cdef extern from "threads.h" nogil:
    int omp_get_max_threads()
    int omp_get_num_procs()

if guard_fork() != 0:
    raise MemoryError("Could not register the fork handler.")


def allowed_threads():
    """Return the most threads that affinity, OMP_NUM_THREADS and threadpoolctl allow now."""
    return min(omp_get_max_threads(), omp_get_num_procs())
