"""Letting another thread run, while this one waits for it."""

cdef extern from * nogil:
    """
    #ifdef _WIN32
    __declspec(dllimport) int SwitchToThread(void);
    #define give_way SwitchToThread
    #else
    #include <sched.h>
    #define give_way sched_yield
    #endif
    """
    int give_way()
