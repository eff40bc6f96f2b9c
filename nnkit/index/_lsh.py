"""The approximate index."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, cast

from nnkit._validation import check_count, check_real, check_seed
from nnkit.index._base import Index
from nnkit.index._brute import BruteEngine
from nnkit.index._lsh_engine import MOST_BITS, MOST_TABLES, HashEngine
from nnkit.index._source import Source, check_source

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Seed
    from nnkit.index._engine import Settings

_METRICS = ("euclidean", "sqeuclidean", "cosine")


class LSHIndex(Index):
    """An approximate index that hashes points by random hyperplanes, and tunes itself.

    `query` may miss some of the nearest points, but always returns ``k``, with their true
    distances. With ``where``, it is exact, as are all the other searches.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The points, which are copied.
    metric : {"euclidean", "sqeuclidean", "cosine"}, default "euclidean"
    target_recall : float, default 0.9
        The share of the true neighbours to find, on average. A query that is unlike the data works
        harder to reach it. Where hashing cannot do so faster than a scan, the index scans.
    n_tables, n_bits : int, optional
        The number of hash tables (up to 256) and of bits in a key (up to 32). By default, tuned.
    random_state : None, int, Generator or RandomState
    n_jobs : int, optional
        The number of threads; by default, every usable core. It changes no answer.
    verbose : bool, default False
        Show a progress bar for each search.

    See Also
    --------
    Index : The search methods.

    Examples
    --------
    >>> index = LSHIndex([[0, 0], [3, 4], [9, 9]], random_state=0)
    >>> index.query([3, 3]).indices.tolist(), index.recall  # so few points are scanned
    ([1], 1.0)
    """

    _KIND = "lsh"

    def __init__(
        self,
        X: ArrayLike,
        *,
        metric: str = "euclidean",
        target_recall: float = 0.9,
        n_tables: int | None = None,
        n_bits: int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        source = check_source(X, metric, 2, n_jobs, verbose)
        settings = check_settings(source, target_recall, n_tables, n_bits, check_seed(random_state))
        super().__init__(source, settings)

    @property
    def recall(self) -> float:
        """The share of the 10 nearest neighbours found for a sample of the points; 1 for a scan.

        Each point leaves out its own copies, which a new query would not have.
        """
        hashing = self._engine().hashing
        return 1.0 if hashing is None else hashing.recall

    @property
    def n_tables(self) -> int | None:
        """The number of hash tables, or None if the index scans."""
        hashing = self._engine().hashing
        return None if hashing is None else hashing.tables.n_tables

    @property
    def n_bits(self) -> int | None:
        """The number of bits in a table's key, or None if the index scans."""
        hashing = self._engine().hashing
        return None if hashing is None else hashing.tables.n_bits

    def _engine(self) -> HashEngine:
        return cast(HashEngine, self._contents.engine)

    def _exact_engine(self) -> BruteEngine:
        return self._engine().scan

    def _new_engine(self, source: Source) -> HashEngine:
        return HashEngine(source, self._settings).tune()

    def _saved_settings(self) -> Settings:
        return {**self._settings, **self._engine().saved_hashing()}

    @classmethod
    def _restore(cls, source: Source, saved: Settings) -> Self:
        given = (saved[name] for name in ("target_recall", "n_tables", "n_bits", "seed"))
        settings = check_settings(source, *given)
        return cls._assemble(source, settings, HashEngine(source, settings).restore(saved))


def check_settings(source: Source, target: Any, n_tables: Any, n_bits: Any, seed: Any) -> Settings:
    """Validate an `LSHIndex`'s own arguments."""
    if source.metric.name not in _METRICS:
        raise ValueError(
            f"LSHIndex takes the metrics {', '.join(_METRICS)}, not {source.metric.name!r}. "
            "build_index takes them all."
        )
    if not 0 < check_real(target, "target_recall", 0) <= 1:
        raise ValueError(f"target_recall must be above 0 and at most 1, not {target}.")
    return {
        "target_recall": float(target),
        "n_tables": None if n_tables is None else check_count(n_tables, "n_tables", MOST_TABLES),
        "n_bits": None if n_bits is None else check_count(n_bits, "n_bits", MOST_BITS),
        "seed": check_seed(seed),
    }
