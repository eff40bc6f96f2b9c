"""The index that hashes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit._engines.lsh.engine import HashEngine
from nnkit._metrics.dataset import check_dataset
from nnkit._names import public
from nnkit.index._base import Index
from nnkit.index._ids import RowIds

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Seed
    from nnkit._metrics.parameters import MetricParams


@public
class LSHIndex(Index):
    """An approximate index that hashes points by random hyperplanes, and tunes itself.

    `query` may miss some of the nearest points, but always returns ``k``, with their true
    distances. With ``where``, it is exact, as are all the other searches.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The points, which are copied. float16 and 8-bit rows stay that narrow.
    ids : array-like of int, shape (n,), optional
        An id for each row: distinct, from 0 to ``2**63 - 1``, in any order. By default, the row
        numbers.
    metric : str, default "euclidean"
        Or ``"sqeuclidean"``, ``"seuclidean"``, ``"mahalanobis"``, ``"cosine"`` or
        ``"correlation"``.
    metric_params : dict, optional
        As for `knn`.
    target_recall : float, default 0.9
        The share of the true neighbours to find, on average. A query that is unlike the data works
        harder to reach it. Where hashing cannot do so faster than a scan, the index scans.
    n_tables, n_bits : int, optional
        The number of hash tables (up to 256) and of bits in a key (up to 32). By default, tuned.
    random_state : None, int, Generator or RandomState
    n_jobs : int, optional
        The number of threads; by default, every usable core. It changes no answer.
    verbose : bool, default False
        Show a progress bar for each search.

    Attributes
    ----------
    recall : float
        The share of the 10 nearest neighbours found for a sample of the points; 1 for a scan.
    n_tables, n_bits : int or None
        The values in use, or None if the index scans.
    ids, next_id, n_features, metric, p
        As for `Index`.

    See Also
    --------
    Index : The search methods.

    References
    ----------
    Indyk, P. and Motwani, R. (1998). Approximate nearest neighbors: towards removing the curse of
    dimensionality. Proceedings of the ACM Symposium on Theory of Computing.

    Charikar, M. S. (2002). Similarity estimation techniques from rounding algorithms. Proceedings
    of the ACM Symposium on Theory of Computing.

    Examples
    --------
    >>> index = LSHIndex([[0, 0], [3, 4], [9, 9]], random_state=0)
    >>> index.query([3, 3]).indices.tolist(), index.recall  # so few points are scanned
    ([1], 1.0)
    """

    _engine: HashEngine

    def __init__(
        self,
        X: ArrayLike,
        *,
        ids: ArrayLike | None = None,
        metric: str = "euclidean",
        metric_params: MetricParams = None,
        target_recall: float = 0.9,
        n_tables: int | None = None,
        n_bits: int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        dataset = check_dataset(X, metric, 2, metric_params, n_jobs, narrow=True)
        row_ids = RowIds.given(ids, dataset.n_rows)
        engine = HashEngine(dataset, target_recall, n_tables, n_bits, random_state)
        super().__init__(engine, verbose, row_ids)

    @property
    def recall(self) -> float:
        """The share of the 10 nearest neighbours found for a sample of the points; 1 for a scan.

        Each point leaves out its own copies, which a new query would not have.
        """
        hashing = self._engine.hashing
        return 1.0 if hashing is None else hashing.recall

    @property
    def n_tables(self) -> int | None:
        """The number of hash tables, or None if the index scans."""
        hashing = self._engine.hashing
        return None if hashing is None else hashing.tables.n_tables

    @property
    def n_bits(self) -> int | None:
        """The number of bits in a table's key, or None if the index scans."""
        hashing = self._engine.hashing
        return None if hashing is None else hashing.tables.n_bits
