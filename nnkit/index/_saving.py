"""An index's logical content, which files and pickles both hold.

Nothing of the kernels' layout is kept. Restoring validates the content as it would a user's
input and builds a new engine from it, so no file can hand a kernel a bad link or length.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.metric.embed import largest_magnitude
from nnkit._metric import Metric
from nnkit._validation import GREATEST_MAGNITUDE, Columns, as_sparse, check_count, check_team
from nnkit.index import _file
from nnkit.index._brute import BruteForce
from nnkit.index._kdtree import KDTree
from nnkit.index._lsh import LSHIndex
from nnkit.index._source import Source
from nnkit.index._sparse import from_parts

if TYPE_CHECKING:
    from os import PathLike

    from nnkit.index._base import Index
    from nnkit.index._engine import Settings

_KINDS = {kind._KIND: kind for kind in (BruteForce, KDTree, LSHIndex)}


def load_index(
    path: str | PathLike[str], *, n_jobs: int | None = None, verbose: bool = False
) -> Index:
    """Open an index that `Index.save` wrote. The file is only data: nothing in it is run.

    Parameters
    ----------
    path : str or path-like
    n_jobs, verbose
        As for `knn`. They belong to the machine, so the file does not hold them.

    Returns
    -------
    BruteForce, KDTree or LSHIndex
        With the same points, ids, settings and answers as the index that was saved.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, from a newer nnkit or not an index.

    Examples
    --------
    >>> from nnkit import KDTree
    >>> KDTree([[0], [1], [5]]).save("points.nnkit")
    >>> load_index("points.nnkit").query([4]).indices.tolist()
    [2]
    """
    check_team(n_jobs)
    content = _file.read(path)
    try:
        return restore(content, n_jobs, verbose)
    except ValueError as error:
        raise ValueError(f"{path} is damaged. {error}") from None


def snapshot(index: Index) -> Settings:
    """Return an index's content, which later updates leave alone."""
    with index._lock:
        contents, metric = index._contents, index._metric
        points: Any = contents.engine.points()[contents.live_rows()]
        stored = {"points": points}
        if contents.columns.is_sparse:
            columns, offsets = points.indices.astype(np.int64), points.indptr.astype(np.int64)
            stored = {"points": points.data, "columns": columns, "offsets": offsets}
        return {
            "kind": index._KIND,
            "metric": metric.name,
            "p": metric.p if metric.name == "minkowski" else 2.0,
            "n_features": contents.columns.width,
            "column_names": contents.columns.names,
            "next_id": contents.next_id,
            "ids": contents.live_ids(),
            **stored,
            **index._saved_settings(),
        }


def restore(content: Settings, n_jobs: int | None, verbose: bool) -> Index:
    """Build an index from a `snapshot`. Pickles name this function, so it must stay here."""
    try:
        source = _source(content, n_jobs, verbose)
        ids, next_id = np.array(content["ids"], order="C"), content["next_id"]
        if ids.dtype != np.int64 or ids.shape != (len(source.values),) or type(next_id) is not int:
            raise ValueError("its ids do not match its points")
        ends = np.concatenate([[-1], ids, [next_id]])
        if not (0 <= next_id < 2**62 and (ends[1:] > ends[:-1]).all()):
            raise ValueError("its ids are out of order or range")
        index: Index = _KINDS[content["kind"]]._restore(source, content)
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"The saved index is invalid: {error}") from None
    index._contents = index._contents.with_ids(ids, next_id)
    return index


def _source(content: Settings, n_jobs: int | None, verbose: bool) -> Source:
    team = check_team(n_jobs, verbose)
    width, names = check_count(content["n_features"], "n_features"), content["column_names"]
    if names is not None and [type(name) for name in names] != [str] * len(names):
        raise ValueError("its column names are not text")
    metric = Metric(content["metric"], content["p"], width)
    points: Any = np.require(content["points"], None, ["C", "A", "W", "O", "E"])
    sparse = "offsets" in content
    if sparse:
        if content["kind"] != BruteForce._KIND:
            raise ValueError("only a brute-force index can be sparse")
        parts = points, np.asarray(content["columns"]), np.asarray(content["offsets"])
        points = from_parts(*parts, metric.n_coordinates)
    dtypes = (np.float64,) if metric.is_angular else (np.float32, np.float64)
    if points.dtype not in dtypes or points.shape[1:] != (metric.n_coordinates,):
        raise ValueError("its points have the wrong shape or type")
    if sparse:
        points = as_sparse(points, "points", embedded=metric.is_angular)
        metric.check(points, "points")
    magnitude = largest_magnitude(points.data[:, None] if sparse else points, team)
    if not magnitude <= GREATEST_MAGNITUDE or (metric.is_angular and not _are_unit(points)):
        raise ValueError("its points are out of range")
    columns = Columns(width, None if names is None else tuple(names), magnitude, sparse)
    return Source(team, metric, points, columns)


def _are_unit(points: Any) -> bool:
    dense = isinstance(points, np.ndarray)
    return np.allclose(
        np.einsum("ij,ij->i", points, points) if dense else points.power(2).sum(1), 1
    )
