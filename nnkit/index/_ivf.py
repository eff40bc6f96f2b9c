"""The inverted-file index."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit._engines.ivf.engine import IVFEngine
from nnkit._metrics.dataset import check_dataset
from nnkit._names import public
from nnkit.index._base import Index
from nnkit.index._ids import RowIds

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Seed
    from nnkit._metrics.parameters import MetricParams


@public
class IVFIndex(Index):
    """An approximate index for embeddings, which searches only the cells near a query.

    It tunes itself to the recall that is asked for, and works harder on the queries that need it.
    `query` may miss some of the nearest points, but returns ``k`` with their true distances. All
    the other searches are exact. Small or structureless data is scanned.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The points, which are copied. There may be none. float16 and 8-bit rows stay that narrow.
    ids : array-like of int, shape (n,), optional
        An id for each row: distinct, from 0 to ``2**63 - 1``, in any order. By default, the row
        numbers.
    metric : str, default "euclidean"
        Or ``"sqeuclidean"``, ``"seuclidean"``, ``"mahalanobis"``, ``"cosine"``, ``"correlation"``
        or ``"inner_product"``.
    metric_params : dict, optional
        As for `knn`.
    target_recall : float, default 0.95
        The share of the true neighbours to find, on average.
    random_state : None, int, Generator or RandomState
    n_jobs : int, optional
        The number of threads; by default, every usable core. It changes no answer.
    verbose : bool, default False
        Show a progress bar for each search.

    See Also
    --------
    Index : The search methods.
    build_index : Chooses between this and the exact indexes.

    References
    ----------
    J. Sivic and A. Zisserman (2003). Video Google: a text retrieval approach to object matching in
    videos. ICCV.

    P. Sun, D. Simcha, D. Dopson, R. Guo and S. Kumar (2023). SOAR: improved indexing for
    approximate nearest neighbor search. NeurIPS.

    Examples
    --------
    >>> index = IVFIndex([[0, 0], [3, 4], [9, 9]], ids=[10, 20, 30], random_state=0)
    >>> index.query([3, 3]).indices.tolist(), index.recall  # so few points are scanned
    ([20], 1.0)
    """

    _engine: IVFEngine

    def __init__(
        self,
        X: ArrayLike,
        *,
        ids: ArrayLike | None = None,
        metric: str = "euclidean",
        metric_params: MetricParams = None,
        target_recall: float = 0.95,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        dataset = check_dataset(X, metric, 2, metric_params, n_jobs, narrow=True)
        row_ids = RowIds.given(ids, dataset.n_rows)
        super().__init__(IVFEngine(dataset, target_recall, random_state), verbose, row_ids)

    @property
    def recall(self) -> float:
        """The share of the 10 nearest neighbours found for a sample of the points; 1 for a scan.

        Each point leaves out its own copies, which a new query would not have.
        """
        tuned = self._engine.tuned
        return tuned[1].recall if len(tuned) > 1 else 1.0
