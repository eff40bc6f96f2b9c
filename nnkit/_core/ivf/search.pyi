import numpy as np
from numpy.typing import NDArray

from nnkit._core.brute.scan import ScanPoints
from nnkit._core.ivf.cells import Cells, Mixer
from nnkit._core.runtime.team import Team
from nnkit._core.runtime.types import BitMask, Doubles, Floats, Ids, Values

class CellSearch:
    n_slots: int
    n_unanswered: int
    def __init__(
        self,
        mixer: Mixer,
        groups: Cells,
        offsets: Floats,
        cells: Cells,
        homes: NDArray[np.int32],
        codes: Values,
        loads: Ids,
        reach: float,
        deviations: float,
    ) -> None: ...
    def run(
        self,
        table: ScanPoints,
        allowed: BitMask | None,
        queries: Floats,
        skipped: Ids | None,
        max_distance: float,
        distances: Doubles,
        rows: Ids,
        team: Team,
        verbose: bool,
    ) -> int: ...
