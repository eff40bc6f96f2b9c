"""An index whose parts live on a cluster's workers."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import numpy as np

from nnkit._engines.blockwise import nearest_in_block
from nnkit._engines.choice import engine_for_recall
from nnkit._engines.restoring import restore_engine
from nnkit._engines.results import Neighbors, check_k, merged
from nnkit._metrics.dataset import Dataset, check_queries
from nnkit._metrics.metric import Metric, check_place_order
from nnkit._names import public
from nnkit._progress import counted
from nnkit._validation import check_real, check_recall, check_seed, check_team
from nnkit.distributed._blocks import DaskBlocks, call, combined, require_open_client, shared, task

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Seed
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams
    from nnkit._streaming import Block

# Queries go out, and a shard's answers come back, in batches of about this size.
_BATCH_BYTES = 1 << 23


@public
class ShardedIndex:
    """An index of a Dask array, with an index of each block kept on the workers.

    By default its answers are those of `nnkit.knn` on the whole array, bit for bit. If a worker is
    lost, Dask builds its shards again.

    Parameters
    ----------
    X : Dask array of shape (n, d)
    metric, p, metric_params
        As for `nnkit.knn`.
    target_recall : float, default 1
        Below 1, each block gets the index that `nnkit.build_index` would give it at this recall.
    random_state : None, int, Generator or RandomState
        A seed gives the same approximate answers for the same blocks.
    n_jobs : int, optional
        The number of threads in each task; by default 1, which is what Dask allots to a task.
    verbose : bool, default False
        Show a progress bar for each search.

    References
    ----------
    Rocklin (2015). Dask: parallel computation with blocked algorithms and task scheduling.
    Proceedings of the 14th Python in Science Conference.

    Examples
    --------
    >>> import dask.array as da
    >>> import numpy as np
    >>> X = da.from_array(np.array([[0.0], [1.0], [5.0], [9.0]]), chunks=2)
    >>> ShardedIndex(X).query([[4.0]], k=2).indices.tolist()
    [[2, 1]]
    """

    def __init__(
        self,
        X: Any,
        *,
        metric: MetricLike = "euclidean",
        p: float = 2,
        metric_params: MetricParams = None,
        target_recall: float = 1,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._team, self._verbose = check_team(n_jobs), verbose
        target_recall, seed = check_recall(target_recall), check_seed(random_state)
        blocks = DaskBlocks(X, self._team, keep=True)
        self._columns, self._size = blocks.columns, blocks.n_rows
        self._metric = Metric(metric, p, blocks.columns.width, metric_params)
        check_place_order(self._metric.name, X, "X")
        self._shards = dask.persist(
            *blocks.each(partial(_Shard, self._metric, target_recall, seed))
        )
        self._sizes = dask.compute(*(task(len, shard) for shard in self._shards))

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        shape = (
            f"{len(self):,} points of {self._columns.width} columns in {len(self._shards)} shards"
        )
        return f"<ShardedIndex: {shape}, metric={self._metric.name!r}>"

    def query(
        self, Q: ArrayLike | None = None, k: int = 1, *, max_distance: float = math.inf
    ) -> Neighbors:
        """Find the ``k`` nearest rows to each query.

        Parameters
        ----------
        Q : array-like of shape (m, d) or (d,), optional
            By default the indexed rows, each leaving itself out. They pass between the workers.
        k : int, default 1
        max_distance : float, default inf
            Leave out rows that are further away than this.

        Returns
        -------
        Neighbors
            NumPy arrays of shape (m, k), or (k,) for one point, with row numbers in the whole
            array.
        """
        max_distance = check_real(max_distance, "max_distance", self._metric.least)
        require_open_client(self._shards, "The shards", "Build the index again.")
        is_point, m = False, len(self)
        if Q is not None:
            asked = (Q, "Q", self._columns, self._metric, self._team)
            points, _, is_point = check_queries(*asked, sparse=False)
            m = len(points)
        k = check_k(k, len(self), m, Q is None)
        size = _BATCH_BYTES // max(8 * self._metric.n_coordinates, 16 * k) or 1
        if Q is None:
            batches = [
                task(_Shard.rows, shard, first, size)
                for shard, n in zip(self._shards, self._sizes, strict=True)
                for first in range(0, n, size)
            ]
        else:
            batches = [
                dask.delayed(points[i : i + size], traverse=False) for i in range(0, m, size)
            ]

        search = shared(partial(_search, k, Q is None, max_distance))
        found, done = Neighbors(np.empty((m, k)), np.empty((m, k), np.int64)), 0
        for i in counted(range(len(batches)), self._verbose, "search"):
            parts = [task(call, search, shard, batches[i], done) for shard in self._shards]
            distances, rows = combined(parts, partial(merged, k=k)).compute()
            found.distances[done : done + len(rows)] = distances[:, :k]
            found.indices[done : done + len(rows)] = rows[:, :k]
            done += len(rows)
        return Neighbors(found.distances[0], found.indices[0]) if is_point else found


class _Shard:
    def __init__(self, metric: Metric, target_recall: float, seed: int, block: Block) -> None:
        metric.check(block.values, "X", block.first)
        dataset = Dataset(block.team, metric, block.values, block.columns, False)
        self.engine, self.first = engine_for_recall(dataset, target_recall, seed), block.first

    def __getstate__(self) -> tuple[dict[str, Any], int]:
        return self.engine.state(), self.first

    def __setstate__(self, state: tuple[dict[str, Any], int]) -> None:
        self.engine, self.first = restore_engine(state[0]), state[1]

    def __len__(self) -> int:
        return self.engine.size

    def __sizeof__(self) -> int:
        """Tell the scheduler that queries are cheaper to move than this."""
        return len(self) * (8 * self.engine.columns.width + 16)

    def rows(self, first: int, size: int) -> Floats:
        return self.engine.points_at(slice(first, first + size)).copy()


def _search(
    k: int, skip_own: bool, max_distance: float, shard: _Shard, queries: Floats, first: int
) -> Neighbors:
    queries, own = np.ascontiguousarray(queries), first if skip_own else None
    found = nearest_in_block(shard.engine, shard.first, k, max_distance, queries, own)
    return merged(found, Neighbors(found.distances[:, :0], found.indices[:, :0]), k)
