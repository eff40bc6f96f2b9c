"""Names for what kernels take, for type checkers."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.floating[Any]]]
Values: TypeAlias = np.ndarray[Any, np.dtype[Any]]  # rows as given: floats, or 8-bit integers
Doubles: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Ids: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Mask: TypeAlias = np.ndarray[Any, np.dtype[np.bool]]
Sparse: TypeAlias = Any  # compressed sparse rows, from SciPy, which ships no types
Seed: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"
Steps: TypeAlias = list[Callable[[], object]]
BitMask: TypeAlias = np.ndarray[Any, np.dtype[np.uint64]]
