"""The ways in which users hold a table, each as a function of a float64 array of small integers."""

from decimal import Decimal
from operator import methodcaller

import numpy as np
import pandas as pd
import pyarrow as pa
from optional import HAS_POLARS, pl


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def misaligned(X):
    return np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


DTYPES = ["u1", "i2", "i4", "u8", "f2", "f4", "g", "O"]
HOLDERS = {
    **{dtype: methodcaller("astype", dtype) for dtype in DTYPES},
    "big-endian": lambda X: X.astype(">f8"),
    "lists": lambda X: X.tolist(),
    "rows": list,
    "decimals": lambda X: [[Decimal(x) for x in row] for row in X],
    "by column": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": read_only,
    "misaligned": misaligned,
    "nothing masked": np.ma.array,
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32"}),
    "pyarrow": lambda X: pa.table({f"x{j}": column for j, column in enumerate(X.T)}),
}
if HAS_POLARS:
    HOLDERS["polars"] = lambda X: pl.DataFrame(X, orient="row")
    HOLDERS["polars, mixed"] = lambda X: HOLDERS["polars"](X).cast({"column_0": pl.UInt8})
# Those that are stored as float32.
NARROW = ("u1", "i2", "f2", "f4")
