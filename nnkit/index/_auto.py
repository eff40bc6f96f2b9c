"""Search without naming an index."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from nnkit._engines.blockwise import nearest_by_blocks
from nnkit._engines.centres import are_few, nearest_of
from nnkit._engines.choice import engine_for_recall, one_off_engine
from nnkit._engines.results import Neighbors, check_k
from nnkit._metrics.dataset import check_dataset, check_queries
from nnkit._metrics.metric import Metric, check_place_order
from nnkit._metrics.table import cells_of
from nnkit._streaming import ArrayBlocks, is_streamed, stream
from nnkit._validation import (
    Bits,
    as_sparse,
    check_companion,
    check_recall,
    check_seed,
    check_table,
    check_team,
    has_gaps,
    is_sparse,
)
from nnkit.index._base import Index
from nnkit.index._brute import BruteForce
from nnkit.index._ids import RowIds
from nnkit.index._ivf import IVFIndex
from nnkit.index._kdtree import KDTree
from nnkit.index._lsh import LSHIndex

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Seed
    from nnkit._engines.protocol import Engine
    from nnkit._metrics.own import MetricLike
    from nnkit._metrics.parameters import MetricParams

_CLASSES: dict[str, type[Index]] = {
    "brute_force": BruteForce,
    "kd_tree": KDTree,
    "lsh": LSHIndex,
    "ivf": IVFIndex,
}


def knn(
    X: ArrayLike,
    Q: ArrayLike | None = None,
    *,
    k: int,
    metric: MetricLike = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Neighbors:
    """Find the ``k`` rows of ``X`` nearest to each query, exactly.

    The method is chosen from the data and the number of queries. It changes only the time taken.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        A large memory-mapped array, here or as ``Q``, is read in blocks.
    Q : array-like or sparse matrix of shape (m, d) or (d,), optional
        By default, the rows of ``X``. Each is then left out of its own neighbours by row number,
        so its duplicates still count.
    k : int
        At most n, or n - 1 without ``Q``.
    metric : str or callable, default "euclidean"
        ``"euclidean"`` (``"l2"``), ``"sqeuclidean"``, ``"manhattan"`` (``"l1"``,
        ``"cityblock"``), ``"chebyshev"``, ``"minkowski"``, ``"seuclidean"``,
        ``"mahalanobis"``, ``"cosine"``, ``"correlation"``, ``"canberra"``, ``"braycurtis"``,
        ``"jensenshannon"`` or ``"inner_product"``, which reports ``-q·x`` so that the largest
        product comes first. Or, far slower, a symmetric function of two rows or a scikit-learn
        ``DistanceMetric``. For
        boolean rows and `Bits`, ``"hamming"``, ``"jaccard"`` (``"tanimoto"``), ``"dice"``,
        ``"rogerstanimoto"``, ``"russellrao"``, ``"sokalsneath"`` or ``"yule"``. For
        latitude and longitude, ``"haversine"`` (radians in and out) or ``"geo_km"`` (degrees in,
        kilometres out). For rows with gaps, ``"nan_euclidean"``, or ``"gower"``, which also takes
        categories, text and dates.
    p : float, default 2
        The power of ``metric="minkowski"``, above 0.
    metric_params : dict, optional
        The weights ``"w"`` of the Minkowski family, cosine, correlation and Bray-Curtis; a
        function's keywords; the variances ``"V"`` of ``"seuclidean"``; or the inverse covariance
        ``"VI"`` of ``"mahalanobis"``. The last two are by default ``X``'s.
        The Minkowski family also takes the ``"boxsize"`` of a periodic box: a number, or one for
        each column, with 0 for open.
        ``"gower"`` takes ``"w"``, ``"ranges"`` and the columns that are ``"categorical"``.
    n_jobs : int, optional
        The number of threads; by default, every core that the process may use.
    verbose : bool, default False
        Show a progress bar.

    Returns
    -------
    Neighbors
        Distances and row numbers of shape (m, k), or (k,) for a 1-D ``Q``: nearest first, and
        then by row number.

    See Also
    --------
    build_index : For searching the same data more than once.

    Examples
    --------
    >>> knn([[0, 0], [3, 4], [9, 9]], [3, 0], k=2)
    Neighbors(distances=array([3., 4.]), indices=array([0, 1]))
    """
    is_compact = is_sparse(X) or isinstance(X, Bits) or isinstance(Q, Bits)
    # A scan of rows with gaps makes no codes, and so reads a memory map in place.
    if (is_streamed(X) or is_streamed(Q)) and not (is_compact or has_gaps(cells_of(metric))):
        return _streamed_knn(X, Q, k, metric, p, metric_params, check_team(n_jobs), verbose)
    return knn_in_memory(X, Q, k, metric, p, metric_params, n_jobs, verbose)


def knn_in_memory(
    X: Any,
    Q: Any,
    k: int,
    metric: Any,
    p: float,
    metric_params: MetricParams,
    n_jobs: int | None,
    verbose: bool = False,
    names: tuple[str, str] = ("X", "Q"),
) -> Neighbors:
    """Do as `knn` does with tables that are read whole, and that errors call by these `names`."""
    data = check_dataset(X, metric, p, metric_params, n_jobs, sparse=True, name=names[0])
    if is_sparse(Q) and not is_sparse(X) and data.metric.takes_sparse:
        data = check_dataset(
            as_sparse(data.values, "X"), metric, p, metric_params, n_jobs, sparse=True
        )
    queries, is_point = None, False
    if Q is X:
        queries = data.by_row(borrow=True)
    elif Q is not None:
        queries, _, is_point = check_queries(Q, names[1], data.columns, data.metric, data.team)
    k = check_k(k, data.n_rows, data.n_rows if queries is None else len(queries), Q is None)
    if k == 1 and queries is not None and not (verbose or is_point) and are_few(data, len(queries)):
        distances, rows = nearest_of(data.with_points(queries), data.by_row(borrow=True))
        return Neighbors(distances[:, None], rows[:, None])
    return one_off_engine(data, queries, k).nearest(queries, k, verbose=verbose, flat=is_point)


def _streamed_knn(
    X: Any,
    Q: Any,
    k: int,
    metric: MetricLike,
    p: float,
    params: MetricParams,
    team: Team,
    verbose: bool,
) -> Neighbors:
    data = (
        stream(X, "X", team)
        if is_streamed(X)
        else ArrayBlocks(*check_table(X, "X", team)[:2], team)
    )
    rule, queries, is_point = (
        Metric(metric, p, data.columns.width, params, (data.array, team)),
        None,
        False,
    )
    check_place_order(rule.name, X, "X")
    check_place_order(rule.name, Q, "Q")
    if is_streamed(Q):
        check_companion(Q[:0], "Q", data.columns, team)
        queries = stream(Q, "Q", team, data.columns.magnitude)
    elif Q is not None:
        values, magnitude, is_point = check_companion(Q, "Q", data.columns, team, sparse=True)
        queries = ArrayBlocks(values, data.columns._replace(magnitude=magnitude), team)
    for name, table in (("X", data), ("Q", queries)):
        for block in table if table and (rule.pole or rule.record.needs_shares) else ():
            rule.check(block.values, name, block.first)
    k = check_k(k, data.n_rows, (queries or data).n_rows, Q is None)
    found = nearest_by_blocks(data, queries, rule, k, verbose)
    return Neighbors(found.distances[0], found.indices[0]) if is_point else found


def build_index(
    X: ArrayLike,
    *,
    ids: ArrayLike | None = None,
    metric: MetricLike = "euclidean",
    p: float = 2,
    metric_params: MetricParams = None,
    target_recall: float = 1,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> BruteForce | KDTree | IVFIndex:
    """Build whichever index searches this data fastest: by default, an exact one.

    A trial on a sample decides, so a tree is chosen for wide data that lies near a surface of
    few dimensions. The exact indexes give the same answers, whichever is chosen.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The points, which are copied.
    ids : array-like of int, shape (n,), optional
        An id for each row: distinct, from 0 to ``2**63 - 1``, in any order. By default, the row
        numbers.
    metric, p, metric_params
        As for `knn`.
    target_recall : float, default 1
        The share of the true neighbours that `query` must find, on average. Below 1 the index
        may be an `IVFIndex`. It is still exact for sparse rows, small data and the metrics that
        `IVFIndex` does not take, and wherever a tree is faster.
    random_state : None, int, Generator or RandomState
        Seeds an `IVFIndex`.
    n_jobs, verbose
        As for `knn`.

    Returns
    -------
    BruteForce, KDTree or IVFIndex

    Examples
    --------
    >>> build_index([[0, 0], [3, 4], [9, 9]]).query([3, 0], k=2).indices.tolist()
    [0, 1]
    """
    dataset = check_dataset(X, metric, p, metric_params, n_jobs, sparse=True, narrow=True)
    row_ids = RowIds.given(ids, dataset.n_rows)
    engine = engine_for_recall(dataset, check_recall(target_recall), check_seed(random_state))
    return cast("BruteForce | KDTree | IVFIndex", index_of(engine, verbose, row_ids))


def index_of(engine: Engine, verbose: bool, ids: RowIds | None = None) -> Index:
    """Return the kind of index that this engine belongs in."""
    index = object.__new__(_CLASSES[engine.KIND])
    Index.__init__(index, engine, verbose, ids)
    return index
