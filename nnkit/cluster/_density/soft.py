"""Soft membership: from a row's place in the condensed tree, and its distances to exemplars."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.density.membership import memberships
from nnkit._core.system.limits import require_memory
from nnkit.index._auto import build_index
from nnkit.metrics._distances import pairwise_distances

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Ids
    from nnkit._engines.precomputed import Precomputed
    from nnkit.cluster._density.selection import Selection
    from nnkit.cluster._density.training import TrainingIndex

# Distances that are held at once.
_BATCH_ENTRIES = 1 << 21
# A cluster with more exemplars than this is searched for the nearest, if there are as many queries.
_MOST_MEASURED = 256


class ExemplarPoints:
    """Measures from queries to exemplars. Cluster j has columns `offsets[j]` to the next."""

    def __init__(
        self, queries: Floats, selection: Selection, training: TrainingIndex, team: Team
    ) -> None:
        self._queries = queries
        self._options = {**training.metric.options, "n_jobs": team.n_jobs}
        groups, values = selection.distinct_exemplars(training.distinct), training.values
        least = _MOST_MEASURED if queries.shape[0] > _MOST_MEASURED else np.inf
        self._indexes = {
            j: build_index(values[rows], **self._options)
            for j, rows in enumerate(groups)
            if len(rows) > least
        }
        # A cluster that is searched keeps one column, to hold the answer.
        groups = [rows[:1] if j in self._indexes else rows for j, rows in enumerate(groups)]
        self._points, self.offsets = values[np.concatenate(groups)], _offsets(groups)

    def measure(self, batch: slice) -> Doubles:
        """Return distances for these queries, with each cluster's least among them."""
        queries = self._queries[batch]
        distances = np.empty((queries.shape[0], self.offsets[-1]))
        pairwise_distances(queries, self._points, out=distances, **self._options)
        for j, index in self._indexes.items():
            distances[:, self.offsets[j]] = index.query(queries, 1).distances[:, 0]
        return distances


class ExemplarColumns:
    """Reads the same from precomputed distances."""

    def __init__(self, matrix: Precomputed, exemplars: list[Ids]) -> None:
        self._matrix, self._is_dense = matrix.matrix(), matrix.columns is None
        self._columns, self.offsets = np.concatenate(exemplars), _offsets(exemplars)

    def measure(self, batch: slice) -> Doubles:
        """Return the distances from these rows to every exemplar.

        One that is not stored counts as the row's greatest, which in a graph of neighbours is the
        least that it can be.
        """
        rows: Any = self._matrix[batch]
        part = rows[:, self._columns]
        if self._is_dense:
            return np.ascontiguousarray(part, np.float64)
        greatest, stored = rows.max(axis=1).toarray().reshape(-1, 1), part.tocoo()
        distances = np.full(part.shape, np.where(greatest > 0, greatest, np.inf), np.float64)
        distances[stored.coords] = stored.data
        return distances


def _offsets(groups: list[Ids]) -> Ids:
    return np.cumsum([0, *map(len, groups)])


def soft_memberships(
    selection: Selection,
    training: TrainingIndex | None,
    queries: Any,
    anchors: Ids,
    heights: Doubles,
    team: Team,
    *,
    gentle: bool = False,
) -> Doubles:
    """Return the memberships of rows that join the training rows `anchors` at these heights.

    With no `training` points, `queries` is their `Precomputed` distances.
    """
    tree, m, k = selection.tree, len(anchors), len(selection.tree.selected)
    require_memory(8 * m * k, f"A {m:,} x {k:,} matrix of memberships", "Ask for fewer rows.")
    out = np.empty((m, k))
    if out.size == 0:
        return out
    source = (
        ExemplarColumns(queries, selection.exemplars)
        if training is None
        else ExemplarPoints(queries, selection, training, team)
    )
    size = _BATCH_ENTRIES // int(source.offsets[-1]) + 1
    for batch in (slice(first, first + size) for first in range(0, m, size)):
        place = tree, selection.peaks, tree.homes[anchors[batch]], heights[batch]
        memberships(*place, source.measure(batch), source.offsets, gentle, out[batch], team)
    return out
