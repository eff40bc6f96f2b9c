#include <stdint.h>

/* Reads a clock that never goes back. */
int64_t nanoseconds_now(void);
