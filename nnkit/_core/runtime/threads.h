/* What the runtime needs of OpenMP, with the serial equivalents for a build without it. */
#ifdef _OPENMP
#include <omp.h>

enum { HAVE_OPENMP = 1 };
#else
enum { HAVE_OPENMP = 0 };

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
