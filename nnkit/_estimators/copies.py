"""Setting copies of a row aside: equal rows, and those that only rounding tells apart.

Copies crowd a row's true neighbours out of its list, and make its surroundings infinitely dense.
Many copies of one row are a pile.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from nnkit._core.linkage.dendrogram import join_edges
from nnkit._core.metric.pairwise import pairwise
from nnkit._core.runtime.arrays import inverse, marked, put, take
from nnkit._core.runtime.copies import first_copies, groups_of
from nnkit._core.runtime.team import Team
from nnkit._engines.precomputed import Precomputed
from nnkit._metrics.gaps import self_distances
from nnkit._metrics.packing import are_words
from nnkit._metrics.table import METRICS
from nnkit._validation import Bits, narrowed

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Doubles, Floats, Ids, Sparse
    from nnkit._engines.results import Neighbors
    from nnkit._metrics.dataset import Dataset
    from nnkit._metrics.metric import Metric

# Noise, as a share of an ordinary distance. For points it allows many times float32's rounding.
# A matrix has no columns to tell noise from a tight cluster by, so it is allowed less.
_POINT_NOISE, _MATRIX_NOISE = 2.0**-16, 2.0**-20
# An ordinary distance is this quantile of a sample's, so that far groups of rows cannot set it.
_ORDINARY = 0.1
_SAMPLE_ROWS, _COMPARED_ROWS = 512, 64
# Near-copies must be this many times as far from other rows as the noise. Dense data is not.
_CLEARANCE = 16
_ONE_THREAD = Team(1)


class Distinct(NamedTuple):
    """Distinct rows in some order, how often each occurs, and which of them each row is."""

    rows: Ids
    counts: Ids
    places: Ids

    @classmethod
    def of(cls, points: Floats, team: Team) -> Distinct:
        """Find the first of each set of rows with the same bits."""
        firsts = first_copies(points.words if isinstance(points, Bits) else points, team)
        return cls.led_by(firsts, team)

    @classmethod
    def under(cls, metric: Metric, points: Floats, team: Team) -> Distinct:
        """Do as `of` does, but leave alone the rows that a metric does not put at 0."""
        distinct = cls.of(points, team)
        if not (metric.takes_gaps and distinct.has_copies):
            return distinct
        is_blank = self_distances(metric, points, team) > 0
        return cls.led_by(np.where(is_blank, np.arange(len(points)), distinct.leaders), team)

    @property
    def leaders(self) -> Ids:
        """The copy that stands for each row."""
        return self.rows[self.places]

    @classmethod
    def led_by(cls, leaders: Ids, team: Team = _ONE_THREAD) -> Distinct:
        """Group rows, given the first copy of each."""
        return cls(*groups_of(leaders, team))

    @property
    def has_copies(self) -> bool:
        """Whether any row was set aside."""
        return len(self.rows) < len(self.places)

    def reordered(self, order: Ids, team: Team = _ONE_THREAD) -> Distinct:
        """Put the distinct rows in this order."""
        moved = inverse(order, team)
        rows, counts = take(self.rows, order, team), take(self.counts, order, team)
        return Distinct(rows, counts, take(moved, self.places, team))

    def with_copies(
        self, ends: Ids, heights: Doubles, own: Doubles, team: Team = _ONE_THREAD
    ) -> tuple[Ids, Doubles]:
        """Turn edges between distinct rows into a tree of all rows. Copies join at `own` height."""
        if not self.has_copies:
            return take(self.rows, ends.ravel(), team).reshape(ends.shape), heights
        copies = marked(put(np.ones(len(self.places), np.bool), self.rows, False, team), team)
        places, m = take(self.places, copies, team), len(copies)
        all_ends = np.empty((m + len(ends), 2), np.int64)
        take(self.rows, places, team, all_ends[:m, 0])
        all_ends[:m, 1] = copies
        take(self.rows, ends.ravel(), team, all_ends[m:].ravel())
        return all_ends, np.append(take(own, places, team), heights)

    def full_graph(self, graph: Any) -> Any:
        """Turn a CSR graph of the ascending `rows` into one of all, each copy tied to its first."""
        if not self.has_copies:
            return graph
        n, rows = len(self.places), self.rows.astype(graph.indices.dtype)
        offsets = graph.indptr[np.searchsorted(rows, np.arange(n + 1))]
        spread = sparse.csr_array((graph.data, rows[graph.indices], offsets), (n, n))
        copies = np.flatnonzero(self.leaders != np.arange(n)).astype(rows.dtype)
        ends = copies, rows[self.places[copies]]
        ties = sparse.csr_array((np.ones(len(copies), graph.dtype), ends), (n, n))
        return spread + (ties + ties.T)


def coordinate_order(points: Floats) -> Ids:
    """Return the lexicographic order of dense or sparse rows."""
    if not sparse.issparse(points):
        # A word's first byte is its lowest.
        return np.lexsort((points.byteswap() if are_words(points) else points).T[::-1])
    return np.array(sorted(range(len(points)), key=_row_keys(points).__getitem__), np.int64)


def _row_keys(table: Sparse) -> list[bytes]:
    """Return bytes for each row, which compare as the dense rows do: by their first difference."""
    values, ends = table.data.astype(np.float64), table.indptr[1:]
    bits = values.view(np.int64)
    # The earlier its column, the further an entry puts its row from one that has ended.
    places = np.where(bits < 0, -1, 1) * (table.shape[1] - table.indices.astype(np.int64))
    entries = np.column_stack([places, np.where(bits < 0, bits ^ (2**63 - 1), bits)])
    entries = np.insert(entries, ends, 0, axis=0).view(np.uint64) ^ np.uint64(2**63)
    text, cuts = entries.astype(">u8").tobytes(), (16 * (ends + np.arange(1, len(ends) + 1)))
    return [text[start:stop] for start, stop in itertools.pairwise([0, *cuts.tolist()])]


def noise_limit(data: Dataset | Precomputed, least: float) -> float:
    """Return the distance up to which rows may be copies; or 0, if that is surely below `least`."""
    if isinstance(data, Precomputed):
        return _MATRIX_NOISE * data.typical(_ORDINARY)
    metric, columns = data.metric, data.columns
    if metric.record.counts_bits or metric.takes_gaps:  # no rounding; or near is not alike
        return 0
    extent = 2 if metric.is_unit else 2 * metric.extent(columns.magnitude) * columns.width
    if metric.power and metric.distance.span(least) > _POINT_NOISE * extent:
        return 0
    points = _varied_sample(data)
    if len(points) < 2:
        return 0
    distances, pairs = np.empty((len(points), len(points))), np.triu_indices(len(points), 1)
    pairwise(metric.distance, points, points, extent, distances, Team(1))
    close = np.argsort(distances[pairs])[: int(_ORDINARY * len(pairs[0])) + 1]
    # One column of dates or ids may make up all of a distance. The others are not noise for that.
    gaps = np.sort(np.abs(points[pairs[0][close]] - points[pairs[1][close]]).mean(axis=0))
    gaps = gaps[gaps > 0]
    share = _POINT_NOISE * gaps[(len(gaps) - 1) // 2] / gaps[-1]
    is_squared = METRICS.get(metric.name, metric.record).is_squared  # as it is outside any box
    return float(distances[pairs][close[-1]] * share ** (1 + is_squared))


def _varied_sample(data: Dataset) -> Doubles:
    """Return some embedded rows in float64, among which no pile outweighs the rest."""
    size = _COMPARED_ROWS if data.columns.is_sparse else _SAMPLE_ROWS
    rows = np.random.default_rng(0).choice(data.n_rows, min(size, data.n_rows), replace=False)
    points: Any = data.metric.points(data.values[rows], "X", Team(1))
    if data.columns.is_sparse:
        points = narrowed(points).toarray()
    points = np.ascontiguousarray(points, np.float64)
    fractions, exponents = np.frexp(points)
    fine, coarse = (
        Distinct.of(np.ldexp(np.rint(np.ldexp(fractions, bits)), exponents) + 0, Team(1)).rows
        for bits in (44, 16)
    )
    # If nearly all rows agree in their leading bits, the data is merely far from the origin.
    return np.asarray(
        points[(coarse if len(coarse) >= max(len(fine) / 8, 8) else fine)[:_COMPARED_ROWS]]
    )


def listed_copies(data: Dataset | Precomputed, found: Neighbors) -> Ids:
    """Return the `copy_leaders` at the data's `noise_limit`; or equal rows', if 0 is not alike."""
    if not isinstance(data, Precomputed) and not data.metric.record.separates_rows:
        return Distinct.under(data.metric, data.by_row(borrow=True), data.team).leaders
    return copy_leaders(found, noise_limit(data, found.distances[:, 0].min()))


def copy_leaders(found: Neighbors, limit: float) -> Ids:
    """Return the first copy of each row, as far as lists of neighbours and a `noise_limit` show."""
    rows = np.flatnonzero(found.distances[:, 0] <= _CLEARANCE * limit)
    tails, places = np.nonzero(found.distances[rows] <= _CLEARANCE * limit)
    tails = rows[tails]
    heads, lengths = found.indices[tails, places], found.distances[tails, places]
    is_end = np.zeros(len(found.indices), bool)
    is_end[tails] = is_end[heads] = True
    rows, numbers = np.flatnonzero(is_end), np.cumsum(is_end) - 1
    tails, heads = numbers[tails], numbers[heads]
    own = firsts = np.arange(len(rows))
    # A group that does not stand clear at one level of noise may hold one that does at a lower.
    for level in {limit, 1e-3 * limit, 1e-6 * limit, 0} if len(tails) else ():
        roots, near = own.copy(), lengths <= level
        join_edges(roots, tails[near], heads[near])
        blurred = ~near & (lengths <= _CLEARANCE * level)
        is_clear = ~np.isin(roots, roots[np.append(tails[blurred], heads[blurred])])
        firsts = np.where(is_clear, np.minimum(firsts, roots), firsts)
    leaders = np.arange(len(found.indices))
    leaders[rows] = rows[firsts]
    return leaders
