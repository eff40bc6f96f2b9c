import os
from importlib import import_module

import pytest
from hypothesis import HealthCheck, settings
from matplotlib import pyplot

pyplot.switch_backend("agg")
# The test processes share the cores, so idle threads should sleep and not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# In the test processes glibc overwrites what is freed, so that a read of it gives a wrong answer.
# It would skip the chunks in its own cache.
os.environ.setdefault("MALLOC_PERTURB_", "66")
os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=3000
)
settings.register_profile("emulated", settings.get_profile("quick"), max_examples=25)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("forks") and not hasattr(os, "fork"):
        pytest.skip("needs fork")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(params=["by all pairs if few", "by searches"])
def either_linkage(request, monkeypatch):
    """Run a test again with linkages held to their paths for many rows."""
    for limit in ("_MATRIX_ROWS", "_PRIM_ROWS") if request.param == "by searches" else ():
        monkeypatch.setattr(import_module("nnkit.cluster._hierarchy.linkage"), limit, 0)
