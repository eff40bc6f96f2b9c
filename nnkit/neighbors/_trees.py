"""scikit-learn's two tree interfaces, over whichever exact engine is the faster."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from nnkit._core.runtime.objects import as_arrays
from nnkit._engines import radius
from nnkit._engines.choice import lasting_engine
from nnkit._engines.restoring import restore_engine
from nnkit._engines.results import check_k
from nnkit._metrics.dataset import check_dataset, check_queries
from nnkit._metrics.table import MAIN_NAMES, METRICS
from nnkit._names import public
from nnkit._pickling import Parts, Pickled
from nnkit._validation import as_floats, broadcast_radii, check_count, check_radii

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Ids, Values

_OTHER_NAMES = {"p": "minkowski", "infinity": "chebyshev"}


class _Tree(Pickled):
    valid_metrics: ClassVar[list[str]] = [
        *(name for name, main in MAIN_NAMES.items() if not METRICS[main].instead),
        *_OTHER_NAMES,
        "pyfunc",
    ]
    _PARTS: ClassVar[Parts] = {"_engine": restore_engine}

    def __init__(
        self, X: ArrayLike, leaf_size: int = 40, metric: Any = "minkowski", **kwargs: Any
    ) -> None:
        check_count(leaf_size, "leaf_size")
        if isinstance(metric, str):
            if metric == "pyfunc" and "func" not in kwargs:
                raise ValueError("metric='pyfunc' needs the function, as func=.")
            metric = kwargs.pop("func") if metric == "pyfunc" else _OTHER_NAMES.get(metric, metric)
        n_jobs = kwargs.pop("n_jobs", None)
        dataset = check_dataset(X, metric, 2, kwargs, n_jobs)
        dataset.metric.require_distance(type(self).__name__)
        self._engine = lasting_engine(dataset)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "data"}

    def __repr__(self) -> str:
        engine = self._engine
        shape = f"{engine.size:,} points of {engine.columns.width} columns"
        return f"<neighbors.{type(self).__name__}: {shape}, metric={engine.metric.name!r}>"

    @cached_property
    def data(self) -> Values:
        """A copy of the rows, in float64."""
        return np.array(self._engine.rows_at(slice(None)), np.float64)

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Find the ``k`` nearest points to each query.

        Parameters
        ----------
        X : array-like of shape (m, d)
        k : int, default 1
        return_distance : bool, default True
        dualtree, breadth_first, sort_results
            Have no effect: the nearest always comes first, and ties go to the lower row.

        Returns
        -------
        distances : ndarray of float64, shape (m, k)
            Only if ``return_distance``.
        rows : ndarray of int64, shape (m, k)
        """
        engine, queries = self._engine, self._check_queries(X)
        distances, rows = engine.nearest(queries, check_k(k, engine.size, len(queries), False))
        return (distances, rows) if return_distance else rows

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Find the points within ``r`` of each query, boundary included.

        Parameters
        ----------
        X : array-like of shape (m, d)
        r : float or array-like of shape (m,)
        return_distance : bool, default False
        count_only : bool, default False
            Return only the (m,) counts.
        sort_results : bool, default False
            Put the nearest first, as is always done with distances. Otherwise rows ascend.

        Returns
        -------
        rows : ndarray of object, shape (m,)
            An array for each query.
        distances : ndarray of object, shape (m,)
            Only if ``return_distance``. They come second here, and first in `query`.
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be True.")
        engine, queries = self._engine, self._check_queries(X)
        radii = broadcast_radii(r, (len(queries),), len(queries))
        if count_only:
            return radius.count_within(engine, queries, radii)
        if not (return_distance or sort_results):
            return as_arrays(*radius.rows_within(engine, queries, radii))
        found = radius.within(engine, queries, radii)
        rows = as_arrays(found.offsets, found.indices)
        return (rows, as_arrays(found.offsets, found.distances)) if return_distance else rows

    def two_point_correlation(self, X: ArrayLike, r: ArrayLike, dualtree: bool = False) -> Ids:
        """Count the pairs of a query and a point that are within each radius.

        Parameters
        ----------
        X : array-like of shape (m, d)
        r : float or array-like of shape (n_radii,)
        dualtree : bool, default False
            Has no effect.

        Returns
        -------
        ndarray of int64, shape (n_radii,)
        """
        queries, radii = self._check_queries(X), np.atleast_1d(as_floats(r, "r")[0])
        counts = (
            radius.count_within(self._engine, queries, np.broadcast_to(each, len(queries))).sum()
            for each in check_radii(radii, len(radii))
        )
        return np.fromiter(counts, np.int64)

    def _check_queries(self, X: ArrayLike) -> Floats:
        engine = self._engine
        return check_queries(X, "X", engine.columns, engine.metric, engine.team)[0]


@public
class KDTree(_Tree):
    """An exact index with the interface of ``sklearn.neighbors.KDTree``.

    It searches by a KD-tree, or by a scan where that is faster. For new code, `nnkit.build_index`
    also takes updates, ids and filters.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The points, which are copied.
    leaf_size : int, default 40
        Has no effect.
    metric : str or callable, default "minkowski"
        Any of `knn`'s that is a distance.
    **kwargs
        The metric's parameters, such as ``p``, ``w`` or ``boxsize``; and ``n_jobs``, as for `knn`.

    Attributes
    ----------
    data : ndarray of float64, shape (n, d)
    valid_metrics : list of str

    References
    ----------
    Bentley, J. L. (1975). Multidimensional binary search trees used for associative searching.
    Communications of the ACM 18(9).

    Examples
    --------
    >>> tree = KDTree([[0, 0], [3, 4], [9, 9]])
    >>> tree.query([[3, 3]], k=2, return_distance=False).tolist()
    [[1, 0]]
    >>> [rows.tolist() for rows in tree.query_radius([[0, 0], [9, 8]], r=5)]
    [[0, 1], [2]]
    """


@public
class BallTree(_Tree):
    """An exact index with the interface of ``sklearn.neighbors.BallTree``, for any metric.

    It builds no balls: like `KDTree`, it takes the faster engine that holds for the metric.

    Parameters
    ----------
    X, leaf_size, metric, **kwargs
        As for `KDTree`.

    Attributes
    ----------
    data, valid_metrics
        As for `KDTree`.

    Examples
    --------
    >>> tree = BallTree([[48.86, 2.35], [51.51, -0.13]], metric="geo_km")
    >>> tree.query_radius([[50.85, 4.35]], r=300, count_only=True).tolist()
    [1]
    """
