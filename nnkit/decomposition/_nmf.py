"""Non-negative matrix factorisation."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nnkit._core.linalg.nmf import LEAST_ENTRY
from nnkit._core.linalg.products import padded_zeros
from nnkit._core.system.limits import require_memory
from nnkit._estimators.fills import without_fills
from nnkit._estimators.protocol import all_or_nothing
from nnkit._names import public
from nnkit._progress import counted
from nnkit._streaming import ArrayBlocks
from nnkit._validation import (
    FILL_RATIO,
    check_choice,
    check_count,
    check_flag,
    check_names,
    check_real,
    check_seed,
    check_share,
    check_table,
    column_names,
    is_sparse,
    row_magnitudes,
)
from nnkit.decomposition import _nmf_solvers as solvers
from nnkit.decomposition._linear import Decomposition
from nnkit.decomposition._nmf_data import Dense, Sparse, refuse_negative, rescaled, scaled
from nnkit.decomposition._nmf_start import start

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Seed

_INITS = ("random", "nndsvd", "nndsvda", "nndsvdar", "custom")
_LOSSES = {2: "frobenius", 1: "kullback-leibler"}
# Iterations over which progress is judged. Extrapolation makes single ones erratic.
_WINDOW = 10
# The stopping rule treats an error below this share of the data's norm as this large.
_ROUGH_ERROR = 0.2


@public
class NMF(Decomposition):
    """Approximate non-negative data, dense or sparse, as ``W @ H`` with no negative entry.

    Rows that hold a fill value such as 1e20 are left out of the fit, with a warning.

    Parameters
    ----------
    n_components : int, "auto" or None, default "auto"
        ``"auto"`` is the rows of a given ``H``, and otherwise, like None, the number of columns.
    init : {"nndsvda", "nndsvd", "nndsvdar", "random", "custom"}, optional
        From the SVD, with its zeros filled, kept or slightly filled; random; or the ``W`` and ``H``
        given to `fit`. By default ``"nndsvda"``, or random if there are over ``min(n, d)``.
    solver : {"cd", "mu"}, default "cd"
        Accelerated coordinate descent (HALS), or multiplicative updates.
    beta_loss : {"frobenius", "kullback-leibler"}, 2 or 1, default "frobenius"
        The divergence needs ``solver="mu"``.
    tol : float, default 1e-4
        Stop once an iteration lowers the error by less than this share of itself, on average. An
        error below a fifth of the data's size counts as that much.
    max_iter : int, default 200
    alpha_W : float, default 0
        The penalty on ``W``, which is multiplied by the number of columns.
    alpha_H : float or "same", default "same"
        The penalty on ``H``, which is multiplied by the number of rows.
    l1_ratio : float, default 0
        The share of each penalty that is on the factor's sum, and not on half its squares.
    random_state, n_jobs, verbose
        As for `KMeans`.
    shuffle : bool, default False
        Accepted for scikit-learn's sake.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, d)
        H.
    reconstruction_err_ : float
        The Frobenius norm of the error, or the root of twice the divergence. After `fit_transform`,
        it is for the W that was returned.
    n_components_, n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    Lee, D. D. and Seung, H. S. (2001). Algorithms for non-negative matrix factorization. Advances
    in Neural Information Processing Systems 13.

    Boutsidis, C. and Gallopoulos, E. (2008). SVD based initialization: a head start for nonnegative
    matrix factorization. Pattern Recognition 41(4).

    Ang, A. M. S. and Gillis, N. (2019). Accelerating nonnegative matrix factorization algorithms
    using extrapolation. Neural Computation 31(2).

    Examples
    --------
    >>> model = NMF(1)
    >>> amounts = model.fit_transform([[1, 2], [2, 4], [3, 6]])
    >>> model.inverse_transform(amounts).round(3).tolist()
    [[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]]
    """

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        init: str | None = None,
        solver: str = "cd",
        beta_loss: str | float = "frobenius",
        tol: float = 1e-4,
        max_iter: int = 200,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        shuffle: bool = False,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.solver = solver
        self.beta_loss = beta_loss
        self.tol = tol
        self.max_iter = max_iter
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.shuffle = shuffle

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _takes_sparse(self) -> bool:
        return True

    def fit(self, X: Any, y: None = None, W: Any = None, H: Any = None) -> Self:
        """Factorise ``X``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            With no negative entry.
        y : None
            Ignored.
        W : array-like of shape (n, n_components), optional
        H : array-like of shape (n_components, d), optional
            ``W`` and ``H`` are the start for ``init="custom"``, which needs both.

        Returns
        -------
        self
        """
        self._fit(X, W, H, False)
        return self

    def fit_transform(self, X: Any, y: None = None, W: Any = None, H: Any = None) -> Floats:
        """Factorise ``X``, and return the W that `transform` would.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            With no negative entry.
        y : None
            Ignored.
        W : array-like of shape (n, n_components), optional
        H : array-like of shape (n_components, d), optional
            ``W`` and ``H`` are the start for ``init="custom"``, which needs both.

        Returns
        -------
        ndarray of shape (n, n_components_)
        """
        amounts: Floats = self._fit(X, W, H, True)
        return amounts

    @all_or_nothing
    def _fit(self, X: Any, W: Any, H: Any, final: bool) -> Floats:
        solve, tol = self._solver(), check_real(self.tol, "tol", 0)
        values, columns, _ = self._check_training(X)
        ordinary, kept = without_fills(ArrayBlocks(values, columns, self._team()))
        if kept is not None:
            refuse_negative(values)
            self._magnitude = ordinary.columns.magnitude
            W = np.asarray(W)[kept] if np.shape(W)[:1] == kept.shape else W
        data = scaled(ordinary.array, ordinary.columns.magnitude, self._team())
        iterates = solve(data, *self._start(data, W, H), *self._penalties(data))
        # A fit that is nearly exact may improve by a steady share for ever. So its error counts
        # as at least that of a rough fit.
        rough = _ROUGH_ERROR**2 * data.typical(self._is_frobenius) / 2
        history: dict[int, float] = {}
        for step in counted(
            range(1, check_count(self.max_iter, "max_iter") + 1), self.verbose, "NMF"
        ):
            Wt, H, objective = next(iterates)
            if objective is not None and tol > 0:
                history[step], before = objective, history.pop(step - _WINDOW, math.inf)
                scale = math.sqrt(objective * max(objective, rough))
                if abs(before - objective) <= 2 * _WINDOW * tol * scale:
                    break
        else:
            if tol > 0:
                message = f"NMF did not converge in {step} iterations. Raise max_iter or tol."
                warnings.warn(message, ConvergenceWarning, stacklevel=4)

        H = data.padded(np.where(H > 2 * LEAST_ENTRY, H, 0))
        self.components_, self.n_components_, self.n_iter_ = _unscaled(data, H), len(H), step
        Wt = self._amounts(data, H) if final else Wt
        if self._is_frobenius:
            self.reconstruction_err_ = math.sqrt(data.squared_error(Wt, H)) * 4.0**data.exponent
        else:
            self.reconstruction_err_ = (
                math.sqrt(2 * solvers.divergence(data, Wt, H)) * 2.0**data.exponent
            )
        if final and kept is not None:
            return self._transform(values, columns.magnitude)
        return _unscaled(data, Wt.T)

    def _solver(self) -> Any:
        loss = next(
            (name for beta, name in _LOSSES.items() if self.beta_loss == beta), self.beta_loss
        )
        self._is_frobenius = check_choice(loss, "beta_loss", _LOSSES.values()) == "frobenius"
        check_flag(self.shuffle, "shuffle")
        if check_choice(self.solver, "solver", ("cd", "mu")) == "mu":
            for_divergence = partial(solvers.divergence_mu, measures=self.tol != 0)
            return solvers.frobenius_mu if self._is_frobenius else for_divergence
        if not self._is_frobenius:
            raise ValueError("beta_loss='kullback-leibler' needs solver='mu'.")
        return solvers.hals

    def _start(self, data: Dense | Sparse, W: Any, H: Any) -> tuple[Floats, Floats]:
        (n, d), k, rng = (
            data.shape,
            self.n_components,
            np.random.default_rng(check_seed(self.random_state)),
        )
        init = self.init if self.init is None else check_choice(self.init, "init", _INITS)
        if (init == "custom") != (W is not None) or (W is None) != (H is None):
            raise ValueError("init='custom' needs both W and H, and they need it.")
        if init == "custom":
            check_names(column_names(H), self._column_names, "H")
            W, H = (check_table(*given, data.team).values for given in ((W, "W"), (H, "H")))
            k = len(H) if k == "auto" else k
        k = d if k is None or k == "auto" else check_count(k, "n_components")
        require_memory(64 * k * (n + d + k), f"{k:,} components", "Lower n_components.")
        if init == "custom":
            if (W.shape, H.shape) != ((n, k), (k, d)) or min(W.min(), H.min()) < 0:
                raise ValueError(f"W and H must be non-negative, of shapes {(n, k)} and {(k, d)}.")
            return np.ldexp(W.T, -data.exponent), np.ldexp(H, -data.exponent)
        if k > min(n, d) and init not in (None, "random"):
            raise ValueError(f"init={init!r} needs n_components of at most {min(n, d)}, not {k}.")
        return start(data, k, init or ("nndsvda" if k <= min(n, d) else "random"), rng)

    def _penalties(self, data: Dense | Sparse) -> list[solvers.Penalty]:
        """Return the penalties on W and on H, for the scaled data."""
        alpha_W = check_real(self.alpha_W, "alpha_W", 0)
        alpha_H = alpha_W if self.alpha_H == "same" else check_real(self.alpha_H, "alpha_H", 0)
        share = check_share(self.l1_ratio, "l1_ratio")
        unit = 2.0**-data.exponent
        l2_unit = unit * unit if self._is_frobenius else 1
        # Far below this cap, a penalty already drives its factor to 0.
        return [
            solvers.Penalty(
                min(weight * share * l2_unit * unit, 1e15),
                min(weight * (1 - share) * l2_unit, 1e15),
            )
            for weight in (min(alpha_W, 1e150) * data.shape[1], min(alpha_H, 1e150) * data.shape[0])
        ]

    def _amounts(self, data: Dense | Sparse, H: Floats) -> Floats:
        on_W = self._penalties(data)[0]
        if self._is_frobenius:
            return solvers.least_squares(data, H, on_W)
        return solvers.least_divergence(data, H, on_W, max(self.n_iter_, 50))

    def transform(self, X: Any) -> Floats:
        """Return each row's best amounts of the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, d)
            With no negative entry.

        Returns
        -------
        ndarray of shape (m, n_components_)
        """
        return self._transform(*self._check_new(X))

    def _transform(self, values: Floats, magnitude: float) -> Floats:
        """Return the amounts. Rows far larger than the training rows do not set the scale."""
        usual = self._magnitude
        if not 0 < FILL_RATIO * usual < magnitude:
            return self._amounts_at(values, magnitude)
        refuse_negative(values)
        sizes = row_magnitudes(values)
        # A row's amounts are in proportion to it, so it is shrunk, and they are enlarged again.
        factors = np.where(sizes > FILL_RATIO * usual, sizes / usual, 1)[:, None]
        shrunk: Any = values.copy()
        if is_sparse(shrunk):
            shrunk.data /= np.repeat(factors, np.diff(shrunk.indptr))
        else:
            shrunk /= factors
        amounts = self._amounts_at(shrunk, max(usual, (sizes / factors[:, 0]).max())) * factors
        if amounts.max() > np.finfo(values.dtype).max:
            raise ValueError("The result is too large for float32. Pass X as float64.")
        return amounts.astype(values.dtype)

    def _amounts_at(self, values: Floats, magnitude: float) -> Floats:
        data = scaled(values, magnitude, self._team())
        H = padded_zeros(self.components_.shape, data.dtype)
        return _unscaled(data, self._amounts(data, rescaled(self.components_, -data.exponent, H)).T)

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Return ``X @ components_``.

        Parameters
        ----------
        X : array-like of shape (m, n_components_)

        Returns
        -------
        ndarray of shape (m, d)
        """
        self._check_fitted()
        return self._mix(X, self.components_)


def _unscaled(data: Dense | Sparse, factor: Floats) -> Floats:
    return rescaled(factor, data.exponent, np.empty(factor.shape, data.dtype))
