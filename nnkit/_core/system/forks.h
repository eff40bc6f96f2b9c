/* A forked child inherits OpenMP's record of its threads, but not the threads, and would wait for
 * them for ever. `guard_fork` prevents that, and returns 0 if it could. */
#if !defined _OPENMP || defined _WIN32
static inline int guard_fork(void) { return 0; }
#else
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>

#ifdef KMP_VERSION_MAJOR
/* LLVM's runtime guards itself, unless it starts with this variable, which scikit-learn sets.
 * It starts, and counts its cores, when it is first asked something. */
static inline int guard_fork(void)
{
    unsetenv("KMP_INIT_AT_FORK");
    omp_get_max_threads();
    return 0;
}
#else
/* GNU's pool, once paused, starts afresh on its next use, in both processes. */
static void pause_pool(void) { omp_pause_resource_all(omp_pause_soft); }
static inline int guard_fork(void) { return pthread_atfork(pause_pool, NULL, NULL); }
#endif
#endif
