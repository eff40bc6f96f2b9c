"""Opening a saved index."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnkit._validation import check_flag, check_team
from nnkit.index import _file
from nnkit.index._auto import index_of
from nnkit.index._base import restored_parts

if TYPE_CHECKING:
    from os import PathLike

    from nnkit._engines.protocol import State
    from nnkit.index._base import Index


def load_index(
    path: str | PathLike[str],
    *,
    mmap: bool = False,
    verify: bool = True,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Index:
    """Open an index that `Index.save` wrote. The file is only data: nothing in it is run.

    Parameters
    ----------
    path : str or path-like
    mmap : bool, default False
        Leave a dense `BruteForce` or an `IVFIndex` on disk, so that it may be larger than memory.
        Other indexes, and version-1 files, just load. Updates never change the file. While the
        index lives, `Index.save` may replace the file, but nothing may write into it.
    verify : bool, default True
        Check the arrays' checksums and validate the rows, which reads the whole file. Without
        that a mapped file opens at once, and a damaged one may give wrong answers, though it
        cannot crash.
    n_jobs, verbose
        As for `knn`. They belong to the machine, so the file does not hold them.

    Returns
    -------
    BruteForce, KDTree, IVFIndex or LSHIndex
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
    mmap, verify = check_flag(mmap, "mmap"), check_flag(verify, "verify")
    content, layout = _file.read(path, maps=_searches_in_place if mmap else None, verify=verify)
    try:
        return index_from(content, n_jobs, verbose, layout, verify)
    except ValueError as error:
        raise ValueError(f"{path} is damaged. {error}") from None


def _searches_in_place(content: State) -> bool:
    return content.get("kind") in ("brute_force", "ivf") and "offsets" not in content


def index_from(
    content: State,
    n_jobs: int | None,
    verbose: bool,
    layout: State | None = None,
    verify: bool = True,
) -> Index:
    """Build an index of whichever kind an untrusted file describes."""
    engine, ids = restored_parts(content | {"n_jobs": n_jobs}, layout, verify)
    return index_of(engine, verbose, ids)
