"""An inverted file's cells and the rows in them: building, adding to, saving and repartitioning."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnkit._core.brute.screen import choose_frame
from nnkit._core.ivf.cells import SLOTS, Cells, Mixer, mixed_width, panel_bytes, row_bytes
from nnkit._core.runtime.growth import with_room
from nnkit._engines.ivf.partition import (
    ROWS_PER_CENTRE,
    centre_engine,
    count_cells,
    group,
    homes_of,
    means_of,
    train,
)
from nnkit._engines.protocol import saved_array

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats, Ids
    from nnkit._engines.brute import BruteEngine
    from nnkit._engines.protocol import State

# Mixed values that are held at once.
_BATCH_VALUES = 1 << 22
# Under the inner product, queries are given the length of a row at this quantile.
_LONG_ROW = 0.99
# A cell is dissolved below this share of the usual size, and split above this multiple of it.
_STARVED, _CROWDED = 0.2, 2.5
# The bits for each coordinate of a centre. A row has one, or two if it is narrower than this.
_CENTRE_PLANES, _NARROW = 2, 256


class Partition:
    """The centres of the cells, in mixed coordinates and in the order of their groups' `labels`."""

    def __init__(
        self, mixer: Mixer, centres: Floats, labels: Ids, team: Team, layout: State | None = None
    ) -> None:
        self.mixer, self.centres, self.labels, self.team = mixer, centres, labels, team
        self.n_planes = 2 if mixer.width < _NARROW else 1
        sizes = np.bincount(labels)
        if layout is not None:
            middles = saved_array(layout, "middles", np.float32, (len(sizes), mixer.width))
            self.groups = _saved_cells(middles, sizes, _CENTRE_PLANES, layout, "group")
            self.centre_offsets = saved_array(layout, "offsets", np.float32, (len(centres),))
            return
        homes = labels.astype(np.int32)[:, None]
        middles = means_of(centres, labels, len(sizes), team)
        self.groups = _grown(_no_rows(middles, _CENTRE_PLANES), homes)
        self.centre_offsets = self.offsets(centres)
        self.groups.write(centres, self.centre_offsets, 0, homes, 0 * sizes, team)

    @staticmethod
    def trained(
        engine: BruteEngine, rows: Ids, rng: np.random.Generator, thrift: int = 1
    ) -> Partition:
        """Cut an engine's points into cells, learning from some of these shuffled rows."""
        n_cells, d = count_cells(engine.size, thrift), engine.metric.n_features
        sample = engine.points_at(np.sort(rows[: ROWS_PER_CENTRE * n_cells]))
        origin, unit = choose_frame(engine.table.points)
        length = 0.0
        if not engine.metric.is_distance:
            lengths = np.sqrt(np.einsum("ij,ij->i", sample, sample, dtype=np.float64))
            length = float(np.quantile(lengths, _LONG_ROW)) or 1
        signs = rng.choice(np.array([-1, 1], np.float32), mixed_width(d))
        mixer = Mixer(origin[:d].copy(), unit, signs, length)
        centres = train(mixer.mix(sample, engine.team), n_cells, rng, engine.team, thrift)
        labels = group(centres, rng, engine.team)
        order = np.argsort(labels, kind="stable")
        return Partition(mixer, centres[order], labels[order], engine.team)

    @cached_property
    def _engine(self) -> BruteEngine:
        return centre_engine(self.centres, self.team)

    def homes(self, mixed: Floats) -> NDArray[np.int32]:
        """Return the two cells of each mixed row."""
        return homes_of(mixed, self._engine)

    def groups_of(self, points: Floats) -> Ids:
        """Return the nearest group of cells to each point."""
        middles, team = centre_engine(self.groups.centres, self.team), self.team
        size = _BATCH_VALUES // self.mixer.width
        parts = (self.mixer.mix(points[i : i + size], team) for i in range(0, len(points), size))
        return np.concatenate([middles.nearest(mixed, 1).indices.ravel() for mixed in parts])

    def completed(self, engine: BruteEngine, known: NDArray[np.int32] | None) -> NDArray[np.int32]:
        """Return every row's homes. The first rows keep those `known`, unless they are -1."""
        homes = np.full((engine.n_rows, 2), -1, np.int32)
        if known is not None:
            homes[: len(known)] = known
        if not ((homes >= -1) & (homes < len(self.centres))).all():
            raise ValueError("The saved index's cells are out of range.")
        for rows in _batches(np.flatnonzero(homes[:, 0] < 0), self):
            homes[rows] = self.homes(self.mixer.mix(engine.points_at(rows), self.team))
        return homes

    def offsets(self, mixed: Floats, points: Floats | None = None) -> Floats:
        """Return what to add to the squared distances to mixed rows, for their metric's order.

        An inner product ranks as a distance would if every row had the query's length. The cosine
        has a last coordinate that marks zero rows, which is not mixed.
        """
        mixer, offsets = self.mixer, np.zeros(len(mixed))
        if mixer.length:
            uncentred = mixed - mixer.mix(np.zeros((1, len(mixer.origin))), self.team)
            squares = np.einsum("ij,ij->i", uncentred, uncentred, dtype=np.float64)
            offsets = np.square(mixer.length * mixer.unit) - squares
        elif points is not None and points.shape[1] > len(mixer.origin):
            offsets = np.square(points[:, -1] * min(mixer.unit, 1e15))
        return offsets.clip(-1e30, 1e30).astype(np.float32)

    def state(self) -> State:
        """Return what a file holds of it."""
        mixer = self.mixer
        frame = {"origin": mixer.origin, "unit": mixer.unit, "length": mixer.length}
        return frame | {"signs": mixer.signs, "centres": self.centres, "groups": self.labels}

    @staticmethod
    def restore(state: State, d: int, team: Team, layout: State | None) -> Partition:
        """Return the partition that an untrusted state describes, for rows of d columns."""
        n_cells, width = len(state["groups"]), mixed_width(d)
        labels = saved_array(state, "groups", np.int64, (n_cells,))
        centres = saved_array(state, "centres", np.float32, (n_cells, width))
        origin = saved_array(state, "origin", np.float64, (d,))
        signs = saved_array(state, "signs", np.float32, (width,))
        unit, length = float(state["unit"]), float(state["length"])
        if not (
            n_cells
            and labels[0] == 0
            and (np.diff(labels).view(np.uint64) <= 1).all()
            and -1e15 < centres.min() <= centres.max() < 1e15
            and (np.abs(origin) < 1e151).all()
            and (np.abs(signs) == 1).all()
            and 2.0**-540 < unit < 2.0**540
            and 0 <= length * unit < 1e150
        ):
            raise ValueError("its cells are out of range")
        return Partition(Mixer(origin, unit, signs, length), centres, labels, team, layout)


class Lists(NamedTuple):
    """The cells with their coded rows, and each row's two `homes` and finer `codes`.

    Those have room to spare. Deleted rows stay in their slots until the lists are laid out again.
    """

    partition: Partition
    cells: Cells
    homes: NDArray[np.int32]
    codes: NDArray[np.uint8]
    loads: Ids
    """The live slots in each cell, and then in all."""

    @staticmethod
    def laid_out(
        engine: BruteEngine, partition: Partition, known: NDArray[np.int32] | None = None
    ) -> Lists:
        """Code all of an engine's rows, into their `known` homes or else their nearest."""
        homes = partition.completed(engine, known)
        cells = _grown(_no_rows(partition.centres, partition.n_planes), homes)
        codes = np.zeros((engine.n_rows + 1, row_bytes(partition.mixer.width)), np.uint8)
        filled = np.zeros_like(cells.sizes)
        for rows in _batches(np.arange(engine.n_rows), partition):
            first, points = int(rows[0]), engine.points_at(slice(rows[0], rows[-1] + 1))
            mixed = partition.mixer.mix(points, engine.team)
            offsets = partition.offsets(mixed, points)
            cells.write(mixed, offsets, first, homes[rows], filled, engine.team)
            partition.mixer.code_rows(mixed, offsets, codes[first : first + len(rows)], engine.team)
        return Lists(partition, cells, homes, codes, _loads(cells.sizes))

    def with_rows(self, points: Floats, first: int) -> Lists:
        """Return the lists with more rows. These lists share their memory, and do not see them."""
        partition, stop = self.partition, first + len(points)
        mixed = partition.mixer.mix(points, partition.team)
        homes = with_room(self.homes, stop)
        homes[first:stop] = new = partition.homes(mixed)
        cells, offsets = _grown(self.cells, new), partition.offsets(mixed, points)
        cells.write(mixed, offsets, first, new, self.cells.sizes.copy(), partition.team)
        codes = with_room(self.codes, stop + 1)
        partition.mixer.code_rows(mixed, offsets, codes[first:stop], partition.team)
        loads = self.loads + _loads(cells.sizes - self.cells.sizes)
        return Lists(partition, cells, homes, codes, loads)

    def without_rows(self, rows: Ids) -> Lists:
        """Return the lists with these rows no longer counted."""
        homes, n_cells = self.homes[rows], len(self.partition.centres)
        gone = np.bincount(homes[(homes >= 0) & (homes < n_cells)], minlength=n_cells)
        return self._replace(loads=self.loads - _loads(gone))

    def rebalanced(self, engine: BruteEngine, kept: Ids, rng: np.random.Generator) -> Lists:
        """Return the lists for an engine that begins with the `kept` rows of these.

        Starved cells are dissolved and crowded ones split. The others keep their rows.
        """
        old, team = self.partition, engine.team
        homes = old.completed(engine, self.homes[kept])
        usual = engine.n_rows / count_cells(engine.n_rows)
        sizes = np.bincount(homes[:, 0], minlength=len(old.centres))
        stays = (sizes >= _STARVED * usual) & (sizes <= _CROWDED * usual)
        loose = rng.permutation(np.flatnonzero(~stays[homes[:, 0]]))
        n_new = int(len(loose) / usual) + 1
        sample = old.mixer.mix(engine.points_at(np.sort(loose[: ROWS_PER_CENTRE * n_new])), team)
        fresh = train(sample, n_new, rng, team) if len(sample) else sample
        centres = np.vstack([old.centres[stays], fresh])
        labels = group(centres, rng, team)
        order = np.argsort(labels, kind="stable")
        numbers = np.full(len(stays) + 1, -1, np.int32)
        numbers[:-1][stays] = np.argsort(order)[: np.count_nonzero(stays)]
        moved = numbers[homes]
        moved[((moved < 0) & (homes >= 0)).any(axis=1)] = -1
        return Lists.laid_out(
            engine, Partition(old.mixer, centres[order], labels[order], team), moved
        )

    def layout(self, n_rows: int) -> State:
        """Return the cache of the codes."""
        partition = self.partition
        return {
            **_cell_layout(partition.groups, "group"),
            **_cell_layout(self.cells, "cell"),
            "middles": partition.groups.centres,
            "offsets": partition.centre_offsets,
            "cell_sizes": self.cells.sizes,
            "fine": self.codes[: n_rows + 1],
        }

    @staticmethod
    def adopt(partition: Partition, homes: NDArray[np.int32], layout: State) -> Lists:
        """Use an untrusted layout in place. Its sizes and directories keep kernels in bounds."""
        sizes = saved_array(layout, "cell_sizes", np.int64, (len(partition.centres),)).copy()
        if not ((sizes >= 0) & (sizes <= len(homes) * 2)).all():
            raise ValueError("its cells' sizes are out of range")
        cells = _saved_cells(partition.centres, sizes, partition.n_planes, layout, "cell")
        shape = (len(homes) + 1, row_bytes(partition.mixer.width))
        codes = saved_array(layout, "fine", np.uint8, shape)
        return Lists(partition, cells, homes, codes, _loads(sizes))


def _batches(rows: Ids, partition: Partition) -> Iterator[Ids]:
    size = _BATCH_VALUES // partition.mixer.width
    return (rows[first : first + size] for first in range(0, len(rows), size))


def _loads(sizes: Ids) -> Ids:
    return np.append(sizes, sizes.sum())


def _starts(sizes: Ids) -> Ids:
    return np.append(0, np.cumsum(-(-sizes // SLOTS)))


def _no_rows(centres: Floats, n_planes: int) -> Cells:
    sizes = np.zeros(len(centres), np.int64)
    panels = np.empty((0, panel_bytes(centres.shape[1], n_planes)), np.uint8)
    return Cells(centres, sizes, _starts(sizes), np.empty(0, np.int32), panels)


def _cell_layout(cells: Cells, name: str) -> State:
    n_panels = len(cells.directory)
    return {f"{name}_directory": cells.directory, f"{name}_panels": cells.panels[:n_panels]}


def _saved_cells(centres: Floats, sizes: Ids, n_planes: int, layout: State, name: str) -> Cells:
    starts = _starts(sizes)
    shape = (int(starts[-1]), panel_bytes(centres.shape[1], n_planes))
    panels = saved_array(layout, f"{name}_panels", np.uint8, shape)
    directory = saved_array(layout, f"{name}_directory", np.int32, shape[:1])
    if not 0 <= directory.min(initial=0) <= directory.max(initial=0) < len(panels):
        raise ValueError("its cells' panels are out of range")
    return Cells(centres, sizes, starts, directory, panels)


def _grown(cells: Cells, homes: NDArray[np.int32]) -> Cells:
    """Return cells with a slot for each of these homes too. New panels come after all the old."""
    sizes = cells.sizes + np.bincount(homes[homes >= 0], minlength=len(cells.sizes))
    starts, n_old = _starts(sizes), len(cells.directory)
    places = np.repeat(cells.starts[1:], np.diff(starts) - np.diff(cells.starts))
    directory = cells.directory
    if len(places):
        directory = np.insert(directory, places, np.arange(n_old, starts[-1]))
    return Cells(cells.centres, sizes, starts, directory, with_room(cells.panels, len(directory)))
