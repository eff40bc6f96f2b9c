"""Loading OpenMP when the user has asked for threads to be bound to cores.

Each OpenMP library, as it loads, takes the cores that the main thread may use as all that there
are, and then binds that thread to the first. So a second library would see only one core.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


@contextmanager
def unbound() -> Iterator[None]:
    """Give the main thread every core that other libraries saw, and then its own again."""
    if not (hasattr(os, "sched_setaffinity") and any(map(os.environ.get, _VARIABLES))):
        yield
        return
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, own.union(_cores_of_loaded_libraries()))
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


def _cores_of_loaded_libraries() -> Iterator[int]:
    from ctypes import c_int

    from threadpoolctl import ThreadpoolController

    for controller in ThreadpoolController().select(user_api="openmp").lib_controllers:
        library = controller.dynlib
        for place in range(library.omp_get_num_places()):
            cores = (c_int * library.omp_get_place_num_procs(place))()
            library.omp_get_place_proc_ids(place, cores)
            yield from cores
