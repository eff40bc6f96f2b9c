"""Giving each library a process of its own, in the environment that suits it."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

SPAWN = multiprocessing.get_context("spawn")
# Long enough for the last contender's idle threads to stop spinning.
PAUSE_SECONDS = 0.3
# The instruction sets that libraries can be held to, and MKL's names for them.
LEVELS = {"avx2": "AVX2", "avxvnni": "AVX2_E1"}
WITHOUT_AVX512 = {
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def cpu_info() -> str:
    """Return the operating system's description of the CPU, or nothing if it has none."""
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def add_levels(parser: argparse.ArgumentParser) -> None:
    """Add an option for each of the `LEVELS`, which sets `level`."""
    group = parser.add_mutually_exclusive_group()
    for name in LEVELS:
        text = f"hold every library to {name}"
        group.add_argument(f"--{name}", action="store_const", const=name, dest="level", help=text)


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


@cache
def _holding(level: str) -> dict[str, str]:
    """Return the variables that hold a process to a level."""
    variables = WITHOUT_AVX512 | {"NNKIT_SIMD": level, "MKL_ENABLE_INSTRUCTIONS": LEVELS[level]}
    if "cpuid_fault" not in cpu_info():
        print("CPUID cannot be masked: rabitqlib, oneDAL and Numba are not held.", file=sys.stderr)
        return variables
    source, shim = Path(__file__).with_name("hide_features.c"), f"{_scratch().name}/{level}.so"
    flags = ["-DKEEP_VNNI"] if level == "avxvnni" else []
    subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", shim], check=True)
    return variables | {"LD_PRELOAD": shim}


def _set_environment(library: str, level: str | None) -> None:
    """Set the variables that the next process, which is for this library, inherits."""
    # OpenBLAS should detect the CPU itself, but the one inside faiss does not know recent ones.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    if library == "faiss" and "avx512f" in cpu_info():
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    # umap-learn is twice as fast if Numba compiles it for AVX2 as it is for AVX-512.
    if library == "umap-learn" and "avx512f" in cpu_info():
        os.environ.update(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma,+bmi2")
    if level:
        os.environ.update(_holding(level))


def _stop_joblib() -> None:
    if loky := sys.modules.get("joblib.externals.loky"):
        loky.get_reusable_executor().shutdown()


@contextmanager
def worker(library: str, level: str | None = None) -> Iterator[ProcessPoolExecutor]:
    """Keep one running process for a library."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        with mock.patch.dict(os.environ):
            _set_environment(library, level)
            pool.submit(os.getpid).result()  # starts it while the environment is this library's
        try:
            yield pool
        finally:
            pool.submit(_stop_joblib)  # whose idle workers would keep the process for minutes
