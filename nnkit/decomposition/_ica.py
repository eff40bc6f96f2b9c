"""FastICA (Hyvärinen 1999)."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nnkit._core.linalg.ica import FixedPoint
from nnkit._core.linalg.moving import copied
from nnkit._core.linalg.products import padded_zeros
from nnkit._core.linalg.projection import project
from nnkit._estimators.fills import without_fills
from nnkit._estimators.protocol import all_or_nothing
from nnkit._linalg.orthogonal import nearest_orthonormal
from nnkit._linalg.principal import principal_axes
from nnkit._linalg.serial import serial_blas
from nnkit._names import public
from nnkit._progress import counted
from nnkit._streaming import ArrayBlocks, Blocks
from nnkit._validation import (
    check_choice,
    check_count,
    check_positive,
    check_real,
    check_seed,
    check_table,
)
from nnkit.decomposition._linear import Decomposition

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Seed

    Step = Callable[[Floats], Floats]


@public
class FastICA(Decomposition):
    """Unmix the columns into sources that are as independent as possible.

    Rows that hold a fill value such as 1e20 are left out of the fit, with a warning.

    Parameters
    ----------
    n_components : int, optional
        At most the rank of the centred data, which is the default. With ``whiten=False`` there
        is one for each column, and another count gives a warning.
    algorithm : {"parallel", "deflation"}, default "parallel"
        Find the sources together, or one after another.
    whiten : {"unit-variance", "arbitrary-variance"} or False, default "unit-variance"
        The second gives sources of length 1. False takes ``X`` as centred and white already.
    fun : {"logcosh", "exp", "cube"} or callable, default "logcosh"
        The contrast. A callable takes sources as rows, and returns g and each row's mean of g'.
    fun_args : dict, optional
        ``{"alpha": 1}`` for ``"logcosh"``, from 1 to 2; or keywords for the callable.
    max_iter : int, default 200
    tol : float, default 1e-4
        Stop once every direction's cosine with its last is this close to 1.
    w_init : array-like of shape (n_components, n_components), optional
    random_state, n_jobs, verbose
        As for `KMeans`.
    whiten_solver : {"svd", "eigh"}, default "svd"
        Accepted for scikit-learn's sake.

    Attributes
    ----------
    components_ : ndarray of float64, shape (n_components, d)
        Sources are ``(X - mean_) @ components_.T``.
    mixing_ : ndarray of float64, shape (d, n_components)
    mean_, whitening_ : ndarray of float64
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if ``X`` has column names.

    References
    ----------
    Hyvärinen, A. (1999). Fast and robust fixed-point algorithms for independent component analysis.
    IEEE Transactions on Neural Networks 10(3).

    Examples
    --------
    >>> import numpy as np
    >>> t = np.linspace(0, 20, 2000)
    >>> sources = np.column_stack([np.sin(2 * t), np.sign(np.sin(3 * t))])
    >>> found = FastICA(random_state=0).fit_transform(sources @ [[1, 0.5], [0.4, 1]])
    >>> np.abs(np.corrcoef(sources.T, found.T)[:2, 2:]).max(axis=1).round(1).tolist()
    [1.0, 1.0]
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        algorithm: str = "parallel",
        whiten: str | bool = "unit-variance",
        fun: str | Callable[..., Any] = "logcosh",
        fun_args: dict[str, Any] | None = None,
        max_iter: int = 200,
        tol: float = 1e-4,
        w_init: ArrayLike | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        whiten_solver: str = "svd",
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.whiten = whiten
        self.fun = fun
        self.fun_args = fun_args
        self.max_iter = max_iter
        self.tol = tol
        self.w_init = w_init
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.whiten_solver = whiten_solver

    @all_or_nothing
    @serial_blas()
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the sources whose mixtures are the columns of ``X``.

        Parameters
        ----------
        X : array-like of shape (n, d)
            At least two rows.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        parallel = (
            check_choice(self.algorithm, "algorithm", ("parallel", "deflation")) == "parallel"
        )
        check_choice(self.whiten_solver, "whiten_solver", ("svd", "eigh"))
        check_count(self.max_iter, "max_iter")
        check_real(self.tol, "tol", 0)
        data = without_fills(ArrayBlocks(*self._check_training(X, 2)[:2], self._team()))[0]
        values = data.array
        n, d = values.shape
        colouring: Floats
        if self.whiten is False:
            k = self.n_components
            if k is not None and check_count(k, "n_components") != d:
                message = f"n_components is {k}, but whiten=False finds a source for each column."
                warnings.warn(message, stacklevel=4)
            white = copied(values.T, padded_zeros((d, n), values.dtype), self._team())
            colouring = np.eye(d)
            self.mean_, self.whitening_ = np.zeros(d), np.eye(d)
        else:
            check_choice(self.whiten, "whiten", ("unit-variance", "arbitrary-variance"))
            white, colouring = self._whiten(data)

        step, start = self._step(white, len(white) if parallel else 1), self._start(len(white))
        W, self.n_iter_, change = (self._together if parallel else self._in_turn)(step, start)
        if not np.isfinite(W).all():
            raise ValueError(
                "The iteration overflowed. Is X white, and does fun give finite values?"
            )
        if change >= self.tol:
            message = (
                f"FastICA did not converge in {self.max_iter} iterations. Raise max_iter or tol."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        scale = math.sqrt(n) if self.whiten == "arbitrary-variance" else 1
        self.components_, self.mixing_ = W @ self.whitening_ / scale, colouring @ W.T * scale
        self.whitening_ = self.whitening_ / (1 if self.whiten is False else math.sqrt(n))
        return self

    def _whiten(self, data: Blocks) -> tuple[Floats, Floats]:
        """Return the data with unit covariance, by column, and the matrix that undoes that."""
        values = data.array
        n, most = len(values), min(values.shape)
        k = None if self.n_components is None else check_count(self.n_components, "n_components")
        for wanted in (min(k or most, most), most):
            self.mean_, axes, lengths, _ = principal_axes(data, wanted)
            spreads = lengths / math.sqrt(n)
            # Keep an axis only if its spread exceeds the rounding error of the columns it combines.
            sizes = np.hypot(self.mean_, np.hypot.reduce(axes * spreads[:, None], axis=0))
            rounding = 2 * np.finfo(values.dtype).eps * np.hypot.reduce(axes * sizes, axis=1)
            real = np.flatnonzero(spreads > np.maximum(np.abs(rounding), 1e-14 * spreads[0]))[:k]
            if len(real) == k or wanted == most:
                break
        if len(real) < (k or 1):
            raise ValueError(
                f"n_components is {self.n_components}, but the centred data has rank {len(real)}, "
                "so it cannot hold more sources than that."
            )
        self.whitening_ = axes[real] / spreads[real, None]
        white = padded_zeros((len(real), n), values.dtype)
        project(values, self.mean_, self.whitening_.T, white.T, self._team())
        return white, axes[real].T * spreads[real]

    def _start(self, k: int) -> Floats:
        rng = np.random.default_rng(check_seed(self.random_state))
        if self.w_init is None:
            return rng.standard_normal((k, k))
        start = check_table(self.w_init, "w_init", self._team()).values.astype(np.float64)
        if start.shape != (k, k) or np.linalg.matrix_rank(start) < k:
            raise ValueError(f"w_init must have shape ({k}, {k}), and independent rows.")
        return start

    def _step(self, white: Floats, k: int) -> Step:
        """Return the function that takes k directions to their next, unnormalised estimates."""
        fun, options, team = self.fun, self.fun_args or {}, self._team()
        if not isinstance(options, dict) or (not callable(fun) and options.keys() - {"alpha"}):
            raise ValueError(f"fun_args must be a dict that holds only 'alpha', not {options!r}.")
        if not callable(fun):
            check_choice(fun, "fun", ("logcosh", "exp", "cube"))
            alpha = check_positive(options.get("alpha", 1), "alpha", 1, 2)
            return FixedPoint(white, k, fun, alpha, team)

        def step(W: Floats) -> Floats:
            g, slopes = fun(W @ white, **options)
            return np.asarray(g @ white.T / white.shape[1] - np.reshape(slopes, (-1, 1)) * W)

        return step

    def _iterate(self, step: Step, W: Floats, normalise: Step) -> tuple[Floats, int, float]:
        W, n_iter = normalise(W), 0
        for _ in counted(range(self.max_iter), self.verbose, "FastICA"):
            previous, W, n_iter = W, step(W), n_iter + 1
            if not np.isfinite(W).all():
                return W, n_iter, math.nan
            W = normalise(W)
            change = float(np.abs(np.abs(np.vecdot(W, previous)) - 1).max())
            if change < self.tol:
                break
        return W, n_iter, change

    def _together(self, step: Step, start: Floats) -> tuple[Floats, int, float]:
        return self._iterate(step, start, nearest_orthonormal)

    def _in_turn(self, step: Step, start: Floats) -> tuple[Floats, int, float]:
        free, runs = np.eye(len(start)), []
        for row in start:
            runs.append(self._iterate(step, row[None], partial(_orthonormal_within, free)))
            if not np.isfinite(runs[-1][0]).all():
                break
            free = free @ np.linalg.qr((runs[-1][0] @ free).T, mode="complete")[0][:, 1:]
        rows, counts, changes = zip(*runs, strict=True)
        return np.vstack(rows), max(counts), max(changes)

    def transform(self, X: ArrayLike, copy: bool = True) -> Floats:
        """Return the sources, a column for each.

        Parameters
        ----------
        X : array-like of shape (m, d)
        copy : bool, default True
            Accepted for scikit-learn's sake. ``X`` is never changed.

        Returns
        -------
        ndarray of shape (m, n_components)
        """
        self._check_fitted()
        return self._project(X, self.mean_, self.components_.T)

    def inverse_transform(self, X: ArrayLike, copy: bool = True) -> Floats:
        """Return the mixtures of these sources.

        Parameters
        ----------
        X : array-like of shape (m, n_components)
        copy : bool, default True
            Accepted for scikit-learn's sake. ``X`` is never changed.

        Returns
        -------
        ndarray of shape (m, d)
        """
        self._check_fitted()
        return self._mix(X, self.mixing_.T, self.mean_)


def _orthonormal_within(basis: Floats, W: Floats) -> Floats:
    return np.asarray(nearest_orthonormal(W @ basis) @ basis.T)
