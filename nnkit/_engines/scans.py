"""The engine that compares every pair, for each kind of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit._engines.bits import BitsEngine
from nnkit._engines.brute import BruteEngine
from nnkit._engines.sparse import SparseEngine

if TYPE_CHECKING:
    from nnkit._engines.protocol import Engine
    from nnkit._metrics.dataset import Dataset


def scan_engine(dataset: Dataset, n_queries: int | None = None) -> Engine:
    """Return an engine that scans. Given `n_queries`, it serves one search and borrows the rows."""
    if dataset.columns.is_sparse:
        return SparseEngine(dataset)
    return (BitsEngine if dataset.metric.is_packed else BruteEngine)(dataset, n_queries, lazy=True)
