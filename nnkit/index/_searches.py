"""Searches of one state of an index: sizing the outputs, and naming what the engine finds."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.runtime.hits import Hits
from nnkit._core.runtime.limits import fits, require_memory
from nnkit._validation import check_count
from nnkit.index._results import Neighbors, RadiusNeighbors

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask
    from nnkit.index._contents import Contents

# A distance and an id, or a pair of ids.
_HIT_BYTES = 16
# Queries whose counts foretell the size of an output.
_SIZE_SAMPLE = 256


def check_k(k: int, n_points: int, n_queries: int, skips_own: bool) -> int:
    """Validate a number of neighbours, and the size of the output that it asks for."""
    k = check_count(k, "k")
    if k > n_points - skips_own:
        others = ", and each leaves itself out" if skips_own else ""
        raise ValueError(f"k is {k}, but there are only {n_points} points{others}.")
    if not fits(_HIT_BYTES * n_queries * k):
        require_memory(
            _HIT_BYTES * n_queries * k,
            f"{k:,} neighbours for each of {n_queries:,} queries",
            "Lower k, or query in batches.",
        )
    return k


def nearest(
    contents: Contents,
    queries: Floats | None,
    magnitude: float,
    is_point: bool,
    k: int,
    max_distance: float,
    where: ArrayLike | None,
) -> Neighbors:
    """Find the k nearest to embedded queries, or to the points themselves."""
    m = contents.n_rows if queries is None else len(queries)
    k = check_k(k, contents.size, m, queries is None)
    allowed = None if where is None else contents.allowed_rows(where)
    shape = k if is_point else (m, k)
    distances, rows = np.empty(shape), np.empty(shape, np.int64)
    if m:
        contents.engine.nearest(queries, magnitude, allowed, max_distance, distances, rows)
    if contents.ids is not None:
        if queries is None:
            distances, rows = distances[contents.live_rows()], rows[contents.live_rows()]
        contents.name(rows)
    return Neighbors(distances, rows)


def within(
    contents: Contents,
    queries: Floats,
    magnitude: float,
    radii: Doubles,
    where: ArrayLike | None,
    team: Team,
) -> RadiusNeighbors:
    """Find the points within each query's radius."""
    allowed = None if where is None else contents.allowed_rows(where)
    search = partial(_search, contents, queries, magnitude, allowed, radii)
    hits = Hits(len(queries))
    offsets = _first_pass(search, hits, "neighbours")
    found = RadiusNeighbors(offsets, np.empty(offsets[-1]), np.empty(offsets[-1], np.int64))
    hits.gather(search, offsets, found.distances, found.indices, team)
    contents.name(found.indices)
    return found


def count_within(
    contents: Contents, queries: Floats | None, magnitude: float, radii: Doubles
) -> Ids:
    """Count the points within each query's radius."""
    hits = Hits(len(radii), count_only=True)
    _search(contents, queries, magnitude, None, radii, hits)
    return hits.counts


def pairs(contents: Contents, r: float, team: Team) -> Ids:
    """Find the pairs of points within r of each other."""
    radii = np.broadcast_to(r, contents.n_rows)
    _refuse_too_many_pairs(contents, radii)
    search = partial(_search, contents, None, contents.columns.magnitude, None, radii)
    hits = Hits(contents.n_rows, pairs=True)
    offsets = _first_pass(search, hits, "pairs")
    found = np.empty((offsets[-1], 2), np.int64)
    hits.gather(search, offsets, None, found.reshape(-1), team)
    if contents.alive is not None:
        found = found[contents.alive[found[:, 0]]]
        contents.name(found)
    return found


def _search(
    contents: Contents,
    queries: Floats | None,
    magnitude: float,
    allowed: Mask | None,
    radii: Doubles,
    hits: Hits,
) -> None:
    if contents.size and len(radii):
        contents.engine.within(queries, magnitude, allowed, radii, hits)


def _refuse_too_many_pairs(contents: Contents, radii: Doubles) -> None:
    """Count the pairs first if a sample suggests too many: only listing visits each one."""
    n, magnitude, live = contents.size, contents.columns.magnitude, contents.live_rows()
    if fits(_HIT_BYTES * n * n / 2):
        return
    sample = contents.engine.points()[live][:: n // _SIZE_SAMPLE].copy()
    estimate = n * count_within(contents, sample, magnitude, radii[: len(sample)]).mean() / 2
    if not fits(2 * _HIT_BYTES * estimate):
        total = int(count_within(contents, None, magnitude, radii)[live].sum())
        _require_hits((total - n) // 2, "pairs")


def _require_hits(total: int, what: str) -> None:
    advice = "Lower r, or use count_radius."
    require_memory(_HIT_BYTES * total, f"The {total:,} {what} within r", advice)


def _first_pass(search: Callable[[Hits], None], hits: Hits, what: str) -> Ids:
    """Count a radius search's hits, and return the offsets of an output that will fit."""
    search(hits)
    offsets = np.zeros(len(hits.counts) + 1, np.int64)
    np.cumsum(hits.counts, out=offsets[1:])
    _require_hits(int(offsets[-1]), what)
    return offsets
