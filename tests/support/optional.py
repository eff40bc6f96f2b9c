"""polars, which has no wheel for free-threaded Python. Without it, a call of it skips the test."""

import pytest


class _Missing:
    def __getattr__(self, name):
        return lambda *args, **kwargs: pytest.skip("needs polars")


try:
    import polars as pl
except ImportError:
    pl = _Missing()

HAS_POLARS = not isinstance(pl, _Missing)
