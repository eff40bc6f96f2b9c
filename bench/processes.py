"""Giving each library a process of its own, in the environment that suits it."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

SPAWN = multiprocessing.get_context("spawn")
# Long enough for the last contender's idle threads to stop spinning.
PAUSE_SECONDS = 0.3
AVX2_ONLY = {
    "NNKIT_SIMD": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def cpu_info() -> str:
    """Return the operating system's description of the CPU, or nothing if it has none."""
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def _set_environment(library: str, avx2: bool) -> None:
    """Set the variables that the next process, which is for this library, inherits."""
    # OpenBLAS should detect the CPU itself, but the one inside faiss does not know recent ones.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    if library == "faiss" and "avx512f" in cpu_info():
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    if avx2:
        os.environ.update(AVX2_ONLY)


def _stop_joblib() -> None:
    if loky := sys.modules.get("joblib.externals.loky"):
        loky.get_reusable_executor().shutdown()


@contextmanager
def worker(library: str, avx2: bool = False) -> Iterator[ProcessPoolExecutor]:
    """Keep one running process for a library."""
    _set_environment(library, avx2)
    with ProcessPoolExecutor(1, SPAWN) as pool:
        pool.submit(os.getpid).result()  # starts it while the environment is this library's
        try:
            yield pool
        finally:
            pool.submit(_stop_joblib)  # whose idle workers would keep the process for minutes
