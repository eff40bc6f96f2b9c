"""The KD-tree index."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, cast

from nnkit._engines.kdtree import TreeEngine
from nnkit._metrics.dataset import check_dataset
from nnkit._names import public
from nnkit.index._base import Index
from nnkit.index._ids import RowIds

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._metrics.parameters import MetricParams


@public
class KDTree(Index):
    """An exact index that skips whole regions of space: the fastest in few dimensions.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The points, which are copied.
    ids : array-like of int, shape (n,), optional
        An id for each row: distinct, from 0 to ``2**63 - 1``, in any order. By default, the row
        numbers.
    metric, p, metric_params
        As for `knn`.
    leaf_size : int, optional
        The most points in a leaf, unless they are all equal: by default 64, or 128 beyond four
        columns. It affects only speed.
    split : {"midpoint", "median"}, default "midpoint"
        Cut the widest side of each box in half, or cut at the median along each axis in turn,
        as textbooks do. It affects only speed.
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
    build_index : Chooses between this and `BruteForce`.

    References
    ----------
    Bentley, J. L. (1975). Multidimensional binary search trees used for associative searching.
    Communications of the ACM 18(9).

    Friedman, J. H., Bentley, J. L. and Finkel, R. A. (1977). An algorithm for finding best matches
    in logarithmic expected time. ACM Transactions on Mathematical Software 3(3).

    Examples
    --------
    >>> tree = KDTree([[0, 0], [3, 4], [9, 9]])
    >>> tree.insert([[8, 8]]).tolist()
    [3]
    >>> tree.query([7, 7], k=2).indices.tolist()
    [3, 2]
    """

    def __init__(
        self,
        X: ArrayLike,
        *,
        ids: ArrayLike | None = None,
        metric: str = "euclidean",
        p: float = 2,
        metric_params: MetricParams = None,
        leaf_size: int | None = None,
        split: Literal["midpoint", "median"] = "midpoint",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        dataset = check_dataset(X, metric, p, metric_params, n_jobs)
        row_ids = RowIds.given(ids, dataset.n_rows)
        super().__init__(TreeEngine(dataset, leaf_size, split), verbose, row_ids)


def nodes_of(tree: KDTree) -> list[Any]:
    """Return each node, from the root on, as its split, left child, size, axis and depth."""
    with tree._lock.reading():
        return list(cast(TreeEngine, tree._engine).tree.nodes.tolist())
