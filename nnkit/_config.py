"""What this installation runs on."""

import platform
from importlib.metadata import version

from nnkit._core.runtime.team import OPENMP, SIMD_LEVEL, Team, supported_levels


def show_config() -> None:
    """Print the versions, instruction set and threads in use.

    To force an instruction set, set ``NNKIT_SIMD`` before nnkit's first use to
    ``baseline``, ``avx2``, ``avxvnni``, ``avx512`` or, on Arm, ``dotprod``.

    Examples
    --------
    >>> show_config()  # doctest: +ELLIPSIS
    nnkit ...
    SIMD: ...
    Threads: ...
    """
    print(f"nnkit {version('nnkit')}")
    print(f"Python {platform.python_version()}, NumPy {version('numpy')}, {platform.platform()}")
    print(f"SIMD: {SIMD_LEVEL} (this CPU supports {', '.join(supported_levels())})")
    print(f"Threads: {Team().size()} ({'OpenMP' if OPENMP else 'built without OpenMP'})")
