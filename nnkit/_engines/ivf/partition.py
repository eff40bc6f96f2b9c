"""Cutting mixed rows into cells, by a rough k-means on a sample."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnkit._core.ivf.cells import choose_homes
from nnkit._core.kmeans.centres import Means
from nnkit._engines.brute import BruteEngine
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.metric import Metric
from nnkit._validation import Columns

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Floats, Ids

# More cells spare a query rows, and cost it centres and visits. They are kept to this many rows
# each, within these multiples of the root of the rows.
_CELL_ROWS, _CELLS_PER_ROOT = 150, (1, 3.3)
ROWS_PER_CENTRE = 32
# More rounds, or more rows, make the build slower and queries hardly faster.
_ROUNDS = 5
# The nearest centres, among which a row's second cell is chosen.
_CANDIDATES = 5
_CELLS_PER_GROUP = 160


def count_cells(n: int, thrift: int = 1) -> int:
    """Return the number of cells that suits n rows, or up to `thrift` times fewer."""
    least, most = (share * math.sqrt(n) for share in _CELLS_PER_ROOT)
    return int(min(max(n / (thrift * _CELL_ROWS), least), most))


def centre_engine(centres: Floats, team: Team) -> BruteEngine:
    """Return an engine that gives the squared distances to centres."""
    width = centres.shape[1]
    metric, columns = Metric("sqeuclidean", 2, width), Columns(width, None, 1)
    return BruteEngine(Dataset(team, metric, centres, columns, True))


def means_of(rows: Floats, labels: Ids, k: int, team: Team) -> Floats:
    """Return the mean of each label that some row has."""
    means = Means(rows, None, k, team)
    means.update(labels)
    middles, weights = means.centres()
    return middles[weights > 0].astype(np.float32)


def train(sample: Floats, k: int, rng: np.random.Generator, team: Team, thrift: int = 1) -> Floats:
    """Return up to k centres, in `thrift` times fewer rounds. Copies of a row share one."""
    centres = sample[rng.choice(len(sample), min(k, len(sample)), replace=False)]
    for _ in range(_ROUNDS // thrift):
        labels = centre_engine(centres, team).nearest(sample, 1).indices.ravel()
        centres = means_of(sample, labels, len(centres), team)
    return centres


def group(centres: Floats, rng: np.random.Generator, team: Team) -> Ids:
    """Label centres from 0 up, by the groups that they are coded in."""
    middles = train(centres, len(centres) // _CELLS_PER_GROUP + 1, rng, team)
    labels = centre_engine(middles, team).nearest(centres, 1).indices.ravel()
    return np.unique(labels, return_inverse=True)[1]


def homes_of(mixed: Floats, centres: BruteEngine) -> NDArray[np.int32]:
    """Return the two cells of each mixed row, of shape (m, 2)."""
    near = centres.nearest(mixed, min(_CANDIDATES, centres.size))
    return choose_homes(*near, centres.points(), centres.team)
