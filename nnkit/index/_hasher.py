"""Hashing points by the sides of hyperplanes that they lie on."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from nnkit._core.lsh.hyperplanes import median_products, write_signs
from nnkit._core.system.limits import require_memory
from nnkit._names import public
from nnkit._pickling import Parts, Pickled
from nnkit._validation import (
    Columns,
    check_companion,
    check_count,
    check_seed,
    check_table,
    check_team,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from nnkit._core.runtime.types import Doubles, Seed

# Rows whose projections give the medians, at most. Each side then holds 50% to within about 1%.
_MEDIAN_SAMPLE = 8192


@public
class HyperplaneHasher(Pickled):
    """The signs of ``[1, X] @ planes_``, where a product of exactly 0 counts as +1.

    Parameters
    ----------
    n_bits : int
        The number of random hyperplanes.
    bias : bool, default True
        Move each plane to the data's median, so that it halves the data wherever that lies.
        Otherwise planes pass through the origin, which suits the cosine distance.
    random_state : None, int, Generator or RandomState
    n_jobs : int, optional
        The number of threads; by default, every usable core.

    Attributes
    ----------
    planes_ : ndarray of shape (d + 1, n_bits)
        A column for each plane. Row 0 holds the biases.

    See Also
    --------
    LSHIndex : Searches by such hashes.

    References
    ----------
    Charikar, M. S. (2002). Similarity estimation techniques from rounding algorithms. Proceedings
    of the ACM Symposium on Theory of Computing.

    Examples
    --------
    >>> hasher = HyperplaneHasher.from_planes([[-1, 0], [1, 0], [0, 1]])
    >>> hasher.signs([[0, 5], [1, -2]]).tolist()
    [[-1, 1], [1, -1]]
    """

    _PARTS: ClassVar[Parts] = {"_columns": lambda state: Columns(**state)}

    planes_: Doubles

    def __init__(
        self,
        n_bits: int,
        *,
        bias: bool = True,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_bits = check_count(n_bits, "n_bits")
        self.bias = bias
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def from_planes(cls, R: ArrayLike) -> Self:
        """Make a hasher with the given planes.

        Parameters
        ----------
        R : array-like of shape (d + 1, n_bits)
            Row 0 holds the biases.

        Returns
        -------
        HyperplaneHasher
        """
        planes = check_table(R, "R", check_team(None)).values
        if len(planes) < 2:
            raise ValueError("R must have a row of biases, and then a row for each column of X.")
        hasher = cls(planes.shape[1])
        hasher.planes_, hasher._columns = (
            planes.astype(np.float64),
            Columns(len(planes) - 1, None, 1),
        )
        return hasher

    def fit(self, X: ArrayLike) -> Self:
        """Draw the planes, and fit their biases.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        HyperplaneHasher
            Itself.
        """
        team = check_team(self.n_jobs)
        values, columns, _ = check_table(X, "X", team)
        if self.bias and len(values) == 0:
            raise ValueError("X has no rows to fit the biases to.")
        n_values = (columns.width + min(len(values), _MEDIAN_SAMPLE)) * self.n_bits
        require_memory(16 * n_values, f"Fitting {self.n_bits:,} planes", "Lower n_bits.")
        rng = np.random.default_rng(check_seed(self.random_state))
        planes = np.zeros((columns.width + 1, self.n_bits))
        rng.standard_normal(out=planes[1:])
        if self.bias:
            if len(values) > _MEDIAN_SAMPLE:
                values = values[rng.choice(len(values), _MEDIAN_SAMPLE, replace=False)]
            planes[0] = -median_products(values, planes[1:], team)
        self.planes_, self._columns = planes, columns
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.uint8]:
        """Hash points to bits, packed as by `numpy.packbits`: 1 stands for +1.

        Parameters
        ----------
        X : array-like of shape (n, d) or (d,)

        Returns
        -------
        ndarray of uint8, shape (n, ceil(n_bits / 8)) or (ceil(n_bits / 8),)
        """
        if not hasattr(self, "planes_"):
            raise ValueError("This HyperplaneHasher has no planes yet: call fit first.")
        team, planes = check_team(self.n_jobs), np.asarray(self.planes_, dtype=np.float64)
        columns = self._columns._replace(width=len(planes) - 1)
        values, _, is_point = check_companion(X, "X", columns, team)
        shape = (len(values), (planes.shape[1] + 7) // 8)
        require_memory(shape[0] * shape[1], f"The hashes of {shape[0]:,} rows", "Hash in batches.")
        bits = np.empty(shape, np.uint8)
        write_signs(values, planes, bits, team)
        return bits.reshape(-1) if is_point else bits

    def signs(self, X: ArrayLike) -> NDArray[np.int8]:
        """Hash points to signs.

        Parameters
        ----------
        X : array-like of shape (n, d) or (d,)

        Returns
        -------
        ndarray of int8, shape (n, n_bits) or (n_bits,)
            +1 or -1.
        """
        bits = np.unpackbits(self.transform(X), axis=-1, count=self.planes_.shape[1])
        return 2 * bits.view(np.int8) - 1
