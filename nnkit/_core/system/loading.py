"""Loading OpenMP beside other libraries' copies of it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


def load_openmp() -> None:
    """Load it now, since threadpoolctl limits only the libraries that are loaded."""
    if sys.platform != "linux":
        # LLVM's runtime ends the process if it meets another copy, such as PyTorch's. No parallel
        # region here calls into another library, so the two can live side by side.
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "True")
    with _unbound():
        import_module("nnkit._core.runtime.openmp")


@contextmanager
def _unbound() -> Iterator[None]:
    """Give the main thread every core that other libraries saw, and then its own again.

    If threads are to be bound, each OpenMP library takes the cores that the main thread may use as
    all that there are, and then binds that thread to the first. A second would see only one core.
    """
    if sys.platform == "linux" and any(map(os.environ.get, _VARIABLES)):
        own = os.sched_getaffinity(0)
        os.sched_setaffinity(0, own.union(_cores_of_loaded_libraries()))
        try:
            yield
        finally:
            os.sched_setaffinity(0, own)
    else:
        yield


def _cores_of_loaded_libraries() -> Iterator[int]:
    from ctypes import c_int

    from threadpoolctl import ThreadpoolController

    for controller in ThreadpoolController().select(user_api="openmp").lib_controllers:
        library = controller.dynlib
        for place in range(library.omp_get_num_places()):
            cores = (c_int * library.omp_get_place_num_procs(place))()
            library.omp_get_place_proc_ids(place, cores)
            yield from cores
