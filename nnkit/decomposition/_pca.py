"""Principal component analysis."""

from __future__ import annotations

import math
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from nnkit._core.linalg.products import padded, padded_zeros, product
from nnkit._estimators.fills import without_fills
from nnkit._estimators.protocol import all_or_nothing
from nnkit._linalg.principal import principal_axes, projected
from nnkit._linalg.serial import serial_blas
from nnkit._linalg.sparse_axes import squared_lengths
from nnkit._names import public
from nnkit._streaming import Block, Blocks
from nnkit._validation import check_choice, check_count, check_flag
from nnkit.decomposition._linear import SingularDecomposition
from nnkit.decomposition._rank import likeliest_rank

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Seed

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
# A singular value below this share of the largest is rounding error, and whitens to 0.
_ROUNDING = 1e-14
# A row is in a subspace if no more than this share of its squared length is outside.
_IN_SUBSPACE = 1e-12


@public
class PCA(SingularDecomposition):
    """Project rows onto the axes along which they vary most.

    The answer is that of a float64 SVD, however far the data is from the origin, for components
    down to a billionth of the first. A large memory-mapped array is read in blocks, and sparse rows
    are centred without being made dense.

    Rows that hold a fill value such as 1e20 are left out of the fit, with a warning. But fill
    values in one column take a component, if ``n_components`` is a count and ``whiten`` is off.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        A number of components, or a share of the variance to exceed, between 0 and 1. By default,
        ``min(n, d)``. "mle" chooses by Minka's evidence, and needs as many rows as columns.
    whiten : bool, default False
        Scale each component to a variance of 1. One that is only rounding gives 0.
    n_jobs : int, optional
        The number of threads. The answer does not depend on it.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted for scikit-learn's sake. They change nothing.

    Attributes
    ----------
    components_ : ndarray of float64, shape (n_components_, d)
        Unit vectors, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of float64
    mean_ : ndarray of float64, shape (d,)
    noise_variance_ : float
        The mean variance of the components that are left out.
    n_components_, n_samples_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    Minka, T. P. (2000). Automatic choice of dimensionality for PCA. NIPS 13.

    Pearson, K. (1901). On lines and planes of closest fit to systems of points in space.
    Philosophical Magazine 2(11).

    Tipping, M. E. and Bishop, C. M. (1999). Probabilistic principal component analysis. Journal of
    the Royal Statistical Society, Series B 61(3).

    Examples
    --------
    >>> PCA(1).fit_transform([[10, 5], [12, 5], [14, 5]]).tolist()
    [[-2.0], [0.0], [2.0]]
    """

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        whiten: bool = False,
        n_jobs: int | None = None,
        copy: bool = True,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.n_jobs = n_jobs
        self.copy = copy
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the principal axes of the rows of ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            At least two rows.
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
        self._check_options()
        table = self._blocks_to_fit(X, 2)
        # Whitening, and choosing how many components to keep, compare each with the first.
        is_plain = not self.whiten and isinstance(self.n_components, Integral | None)
        data = without_fills(table, unless_one_column=is_plain)[0]
        n, most = data.n_rows, min(data.n_rows, data.columns.width)
        found = principal_axes(data, self._wanted(most))
        if self.n_components == "mle":
            k = likeliest_rank(found.lengths, n)
            found = found._replace(axes=found.axes[:k], lengths=found.lengths[:k])
        self.mean_, self.components_, self.singular_values_, total = found
        self.n_samples_, self.n_components_ = n, len(found.axes)
        self.explained_variance_ = np.square(found.lengths / math.sqrt(n - 1))
        self.explained_variance_ratio_ = np.square(found.lengths / (total or 1))
        left = max(1 - self.explained_variance_ratio_.sum(), 0) * (total / math.sqrt(n - 1)) ** 2
        self.noise_variance_ = left / (most - len(found.axes)) if len(found.axes) < most else 0.0
        return table

    def _check_options(self) -> None:
        check_flag(self.whiten, "whiten")
        check_flag(self.copy, "copy")
        check_choice(self.svd_solver, "svd_solver", _SOLVERS)
        self._check_unused(
            0 if self.iterated_power == "auto" else self.iterated_power, "iterated_power"
        )

    def _wanted(self, most: int) -> float:
        wanted = self.n_components
        if isinstance(wanted, str):
            check_choice(wanted, "n_components", ["mle"])
            if most < self.n_features_in_:
                raise ValueError("n_components='mle' needs at least as many rows as columns.")
            return most
        if isinstance(wanted, Real) and not isinstance(wanted, Integral):
            if not 0 < float(wanted) < 1:
                raise ValueError(f"n_components must be an int, or between 0 and 1, not {wanted}.")
            return float(wanted)
        if isinstance(wanted, Integral) and wanted == 0 and wanted is not False:
            return 0
        return most if wanted is None else check_count(wanted, "n_components", most)

    def _spreads(self) -> Floats:
        """Return what whitening divides each component by."""
        lengths = self.singular_values_
        is_clear = lengths > _ROUNDING * lengths.max(initial=0)
        return np.where(is_clear, lengths, 0) / math.sqrt(self.n_samples_ - 1)

    def transform(self, X: ArrayLike) -> Floats:
        """Return each row's coordinates along the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of shape (m, n_components_)
        """
        self._check_fitted()
        return self._project(X, *self._frame())

    def _frame(self) -> tuple[Floats, Floats]:
        axes = self.components_.T
        if self.whiten:
            spreads = self._spreads()
            axes = axes * (1 / np.where(spreads, spreads, np.inf))
        return self.mean_, axes

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Return the rows that have these coordinates.

        Parameters
        ----------
        X : array-like of shape (m, n_components_)

        Returns
        -------
        ndarray of shape (m, d)
        """
        self._check_fitted()
        axes = self.components_ * self._spreads()[:, None] if self.whiten else self.components_
        return self._mix(X, axes, self.mean_)

    def get_covariance(self) -> Floats:
        """Return the covariance of probabilistic PCA (Tipping and Bishop 1999).

        Returns
        -------
        ndarray of float64, shape (d, d)
        """
        self._check_fitted()
        axes, noise = self.components_, self.noise_variance_
        excess = np.maximum(self.explained_variance_ - noise, 0)
        return product(axes.T * excess, padded(axes), self._team()) + noise * np.eye(axes.shape[1])

    def get_precision(self) -> Floats:
        """Return the inverse of `get_covariance`.

        Returns
        -------
        ndarray of float64, shape (d, d)

        Raises
        ------
        numpy.linalg.LinAlgError
            If the model has no variance in some direction.
        """
        try:
            with serial_blas():
                return np.linalg.inv(self.get_covariance())
        except np.linalg.LinAlgError:
            raise np.linalg.LinAlgError(
                "X does not vary in some direction, so its covariance has no inverse."
            ) from None

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return each row's log-likelihood under probabilistic PCA.

        A model with no variance in some direction, as when it keeps every component of wide data,
        has its density on a subspace. A row outside that scores ``-inf``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of float64, shape (m,)
        """
        self._check_fitted()
        noise, variances = self.noise_variance_, self.explained_variance_
        largest = variances.max(initial=noise)
        # The noise is a difference from the total, so it has the rounding of a variance.
        noise *= noise > _ROUNDING * largest
        kept = np.maximum(variances, noise) > _ROUNDING**2 * largest
        model = self.mean_, self.components_[kept], np.maximum(variances[kept], noise), noise
        scores = partial(_log_likelihoods, *model)
        return cast("Floats", self._by_rows(X, scores))

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the mean of `score_samples`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)
        y : None
            Ignored.

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean())


def _squares(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _log_likelihoods(
    mean: Floats, axes: Floats, variances: Floats, noise: float, block: Block
) -> Floats:
    rows, (k, d) = block.values, axes.shape
    along = projected(rows, mean, axes.T, np.float64, block.team)
    terms = _squares(along / np.sqrt(variances)) + np.log(2 * np.pi * variances).sum()
    if k == d:
        return np.asarray(-0.5 * terms)
    inside = _squares(along)
    if block.columns.is_sparse:
        outside = np.maximum(squared_lengths(rows, mean, block.team) - inside, 0)
    else:
        centred = np.subtract(rows, mean, out=padded_zeros(rows.shape, np.float64))
        outside = _squares(product(along, padded(-axes), block.team, out=centred, add=True))
    if noise:
        return np.asarray(-0.5 * (terms + outside / noise + (d - k) * math.log(2 * np.pi * noise)))
    return np.where(outside <= _IN_SUBSPACE * (inside + variances.sum()), -0.5 * terms, -np.inf)
