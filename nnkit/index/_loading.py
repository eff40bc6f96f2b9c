"""Opening a saved index."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit._validation import check_team
from nnkit.index import _file
from nnkit.index._auto import index_of
from nnkit.index._base import restored_parts

if TYPE_CHECKING:
    from os import PathLike

    from nnkit._engines.protocol import State
    from nnkit.index._base import Index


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
    content, _ = _file.read(path)
    try:
        return index_from(content, n_jobs, verbose)
    except ValueError as error:
        raise ValueError(f"{path} is damaged. {error}") from None


def index_from(content: State, n_jobs: int | None, verbose: bool) -> Index:
    """Build an index of whichever kind an untrusted file describes."""
    engine, ids = restored_parts(content | {"n_jobs": n_jobs})
    return index_of(engine, verbose, ids)
