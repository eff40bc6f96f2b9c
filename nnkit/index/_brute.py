"""The brute-force index."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit._engines.scans import scan_engine
from nnkit._metrics.dataset import check_dataset
from nnkit._names import public
from nnkit.index._base import Index
from nnkit.index._ids import RowIds

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams


@public
class BruteForce(Index):
    """An exact index that looks at every point: the fastest in many dimensions.

    It never holds the matrix of distances. Most points are ruled out in 8-bit arithmetic, under
    a proven error bound, and the rest are decided in float64.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The points, which are copied. Sparse ones stay sparse.
        float16 and 8-bit rows stay that narrow.
    ids : array-like of int, shape (n,), optional
        An id for each row: distinct, from 0 to ``2**63 - 1``, in any order. By default, the row
        numbers.
    metric, p, metric_params
        As for `knn`.
    n_jobs : int, optional
        The number of threads for building and for queries; by default, every usable core.
    verbose : bool, default False
        Show a progress bar for each search.

    Attributes
    ----------
    ids, next_id, n_features, metric, p, metric_params, recall
        As for `Index`.

    See Also
    --------
    Index : The search methods.
    build_index : Chooses between this and `KDTree`.

    Examples
    --------
    >>> BruteForce([[0, 0], [3, 4], [9, 9]]).query([3, 0], k=2)
    Neighbors(distances=array([3., 4.]), indices=array([0, 1]))
    """

    def __init__(
        self,
        X: ArrayLike,
        *,
        ids: ArrayLike | None = None,
        metric: MetricLike = "euclidean",
        p: float = 2,
        metric_params: MetricParams = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        dataset = check_dataset(X, metric, p, metric_params, n_jobs, sparse=True, narrow=True)
        row_ids = RowIds.given(ids, dataset.n_rows)
        super().__init__(scan_engine(dataset), verbose, row_ids)
