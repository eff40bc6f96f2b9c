"""The truncated singular value decomposition."""

from __future__ import annotations

from functools import partial
from operator import add
from typing import TYPE_CHECKING, Self

import numpy as np

from nnkit._estimators.fills import without_fills
from nnkit._estimators.protocol import all_or_nothing
from nnkit._linalg.principal import principal_axes, projected
from nnkit._names import public
from nnkit._validation import check_choice, check_count
from nnkit.decomposition._linear import SingularDecomposition

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Doubles, Floats, Seed
    from nnkit._streaming import Block, Blocks

# A variance below this share of its mean square would lose digits as their difference.
_LEAST_SHARE = 0.01


@public
class TruncatedSVD(SingularDecomposition):
    """Project rows onto their leading singular vectors, without centring them.

    On TF-IDF this is latent semantic analysis. It shares `PCA`'s solvers, which run until their
    residuals are small, so the answer is that of a float64 SVD and needs no seed. Sparse rows are
    never made dense, and a large memory-mapped array is read in blocks.

    Fill values such as 1e20 are treated as by `PCA`.

    Parameters
    ----------
    n_components : int, default 2
        At most ``d``. No more than ``n`` are found.
    n_jobs : int, optional
        The number of threads. The answer does not depend on it.
    algorithm, n_iter, n_oversamples, power_iteration_normalizer, random_state, tol
        Accepted for scikit-learn's sake. They change nothing.

    Attributes
    ----------
    components_ : ndarray of float64, shape (n_components, d)
        Unit vectors, each with its largest entry positive.
    singular_values_ : ndarray of float64, shape (n_components,)
    explained_variance_, explained_variance_ratio_ : ndarray of float64, shape (n_components,)
        The variance of the rows along each component, and its share of all their variance. These
        need not descend, since the first component lies mostly along the mean.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    Deerwester, S., Dumais, S. T., Furnas, G. W., Landauer, T. K. and Harshman, R. (1990). Indexing
    by latent semantic analysis. Journal of the American Society for Information Science 41(6).

    Examples
    --------
    >>> TruncatedSVD(1).fit_transform([[3, 0], [4, 0], [0, 1]]).tolist()
    [[3.0], [4.0], [0.0]]
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_jobs: int | None = None,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Seed = None,
        tol: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.n_jobs = n_jobs
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the leading right singular vectors of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
        y : None
            Ignored.

        Returns
        -------
        self
        """
        self._fit(X)
        return self

    @all_or_nothing
    def _fit(self, X: ArrayLike) -> Blocks:
        check_choice(self.algorithm, "algorithm", ("randomized", "arpack"))
        self._check_unused(self.n_iter, "n_iter")
        table = self._blocks_to_fit(X, 1)
        data = without_fills(table, unless_one_column=True)[0]
        n, k = data.n_rows, check_count(self.n_components, "n_components", data.columns.width)
        mean, self.components_, lengths, total = principal_axes(data, min(k, n), centred=False)
        # Lengths about the mean, as shares of those about the origin.
        divisors = np.where(lengths > 0, lengths, np.inf)
        shares = (lengths > 0) - n * np.square(
            np.einsum("ij,j->i", self.components_, mean) / divisors
        )
        if (unclear := shares < _LEAST_SHARE).any():
            axes = self.components_[unclear].T / divisors[unclear]
            shares[unclear] = data.reduce(partial(_squares_along, mean, axes), add)
        spreads, self.singular_values_ = lengths * np.sqrt(shares), lengths
        self.explained_variance_ = np.square(spreads / np.sqrt(n))
        self.explained_variance_ratio_ = np.square(spreads / (total or np.inf))
        return table

    def transform(self, X: ArrayLike) -> Floats:
        """Return each row's coordinates along the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of shape (m, n_components)
        """
        self._check_fitted()
        return self._project(X, *self._frame())

    def _frame(self) -> tuple[Floats, Floats]:
        return np.zeros(self.n_features_in_), self.components_.T

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Return the dense rows that have these coordinates.

        Parameters
        ----------
        X : array-like of shape (m, n_components)

        Returns
        -------
        ndarray of shape (m, d)
        """
        self._check_fitted()
        return self._mix(X, self.components_)


def _squares_along(mean: Floats, axes: Floats, block: Block) -> Doubles:
    along = projected(block.values, mean, axes, np.float64, block.team)
    return np.asarray(np.einsum("ij,ij->j", along, along))
