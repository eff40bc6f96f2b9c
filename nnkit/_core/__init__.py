"""Compiled kernels. They trust their arguments: the public wrappers validate."""

from importlib.util import find_spec

from nnkit._core.system.loading import load_openmp

if find_spec("nnkit._core.runtime.openmp") is None:
    raise ImportError(
        f"nnkit was imported from its source tree ({__path__[0]}), where nothing is compiled. "
        "Run `pip install .`, then start Python in another directory (or with `python -P`), "
        "and run `pytest` rather than `python -m pytest`."
    )

load_openmp()
