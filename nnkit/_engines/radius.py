"""Radius searches, whose outputs are counted before they are allocated."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.runtime.hits import Hits
from nnkit._core.system.limits import fits, require_memory
from nnkit._engines.results import HIT_BYTES, RadiusNeighbors
from nnkit._validation import check_radii

if TYPE_CHECKING:
    from collections.abc import Callable

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Mask
    from nnkit._engines.protocol import Engine

# Queries whose counts foretell the size of an output.
_SIZE_SAMPLE = 256


def within(
    engine: Engine,
    queries: Floats,
    radii: Doubles,
    allowed: Mask | None = None,
    verbose: bool = False,
) -> RadiusNeighbors:
    """Find the rows within each query's radius."""
    search, hits = partial(_search, engine, queries, allowed, radii, verbose), Hits(len(queries))
    offsets, total = _first_pass(search, hits, engine.team, "neighbours")
    found = RadiusNeighbors(offsets, np.empty(total), np.empty(total, np.int64))
    hits.gather(search, found.distances, found.indices, engine.team)
    return found


def rows_within(engine: Engine, queries: Floats, radii: Doubles) -> tuple[Ids, Ids]:
    """Return offsets, and the rows within each query's radius in ascending order."""
    search = partial(_search, engine, queries, None, radii, False)
    hits = Hits(len(queries), by_id=True)
    offsets, total = _first_pass(search, hits, engine.team, "neighbours")
    rows = np.empty(total, np.int64)
    hits.gather(search, None, rows, engine.team)
    return offsets, rows


def count_within(
    engine: Engine, queries: Floats | None, radii: Doubles, verbose: bool = False
) -> Ids:
    """Count the rows within each query's radius."""
    hits = Hits(len(radii), count_only=True)
    _search(engine, queries, None, radii, verbose, hits)
    return hits.counts


def pairs(engine: Engine, r: float, verbose: bool) -> Ids:
    """Find the pairs of rows within r of each other."""
    radii = check_radii(r, engine.n_rows, r)
    _refuse_too_many_pairs(engine, radii)
    search, hits = (
        partial(_search, engine, None, None, radii, verbose),
        Hits(len(radii), pairs=True),
    )
    found = np.empty((_first_pass(search, hits, engine.team, "pairs")[1], 2), np.int64)
    hits.gather(search, None, found, engine.team)
    return found if engine.alive is None else found[engine.alive[found[:, 0]]]


def _search(
    engine: Engine,
    queries: Floats | None,
    allowed: Mask | None,
    radii: Doubles,
    verbose: bool,
    hits: Hits,
) -> None:
    if engine.size and len(radii):
        engine.collect(queries, allowed, radii, verbose, hits)


def _refuse_too_many_pairs(engine: Engine, radii: Doubles) -> None:
    """Count the pairs first if a sample suggests too many: only listing visits each one."""
    n, live = engine.size, engine.live()
    if fits(HIT_BYTES * n * n / 2):
        return
    sample = engine.spaced_points(n // _SIZE_SAMPLE)
    estimate = n * count_within(engine, sample, radii[: len(sample)]).mean() / 2
    if not fits(2 * HIT_BYTES * estimate):
        total = int(count_within(engine, None, radii)[live].sum())
        _require_hits((total - n) // 2, "pairs")


def _require_hits(total: int, what: str) -> None:
    if not fits(HIT_BYTES * total):
        advice = "Lower r, or use count_radius."
        require_memory(HIT_BYTES * total, f"The {total:,} {what} within r", advice)


def _first_pass(
    search: Callable[[Hits], None], hits: Hits, team: Team, what: str
) -> tuple[Ids, int]:
    """Count a radius search's hits, and return the offsets and size of an output that will fit."""
    search(hits)
    offsets, total = hits.sum_counts(team)
    _require_hits(total, what)
    return offsets, total
