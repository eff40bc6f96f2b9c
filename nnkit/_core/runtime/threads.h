/* What the runtime needs of OpenMP, with the serial equivalents for a build without it. */
#ifdef _OPENMP
#include <omp.h>

enum { HAVE_OPENMP = 1 };
#else
enum { HAVE_OPENMP = 0 };

static int omp_get_max_threads(void) { return 1; }
static int omp_get_num_procs(void) { return 1; }
#endif
