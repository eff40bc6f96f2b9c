/* This has its own file to keep the names in windows.h from all other code. */
#include "clock.h"

#ifdef _WIN32
#include <windows.h>

int64_t nanoseconds_now(void)
{
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (int64_t)(1e9 * ticks.QuadPart / rate.QuadPart);
}
#else
#include <time.h>

int64_t nanoseconds_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}
#endif
