/* What the runtime needs of OpenMP, with the serial equivalents for a build without it. */
#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>

enum { HAVE_OPENMP = 1 };

/* A forked child inherits OpenMP's record of its threads, but not the threads, and would wait for
 * them for ever. */
#ifdef KMP_VERSION_MAJOR
/* LLVM's runtime guards itself, unless it starts with this variable, which scikit-learn sets. */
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
#else
enum { HAVE_OPENMP = 0 };

static inline int guard_fork(void) { return 0; }
static int omp_get_max_threads(void) { return 1; }
static int omp_get_num_procs(void) { return 1; }
static int omp_get_thread_num(void) { return 0; }
#endif

/* A parallel loop that, unlike `prange`, keeps the GIL. */
static inline void each_task(void (*run)(void *, int, Py_ssize_t), void *job, Py_ssize_t n_tasks,
                             int n_workers)
{
#ifdef _OPENMP
#pragma omp parallel for num_threads(n_workers) schedule(dynamic) if (n_workers > 1)
#endif
    for (Py_ssize_t task = 0; task < n_tasks; task++)
        run(job, omp_get_thread_num(), task);
}
