"""The decompositions as functions, under scikit-learn's names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._linalg.serial import serial_blas
from nnkit._validation import check_companion, check_count, check_flag
from nnkit.decomposition._ica import FastICA
from nnkit.decomposition._nmf import NMF

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats


def fastica(
    X: ArrayLike,
    n_components: int | None = None,
    *,
    return_X_mean: bool = False,
    compute_sources: bool = True,
    return_n_iter: bool = False,
    **kwargs: Any,
) -> list[Any]:
    """Unmix the columns of ``X`` by `FastICA`.

    Parameters
    ----------
    X : array-like of shape (n, d)
    n_components, **kwargs
        The parameters of `FastICA`.
    return_X_mean, return_n_iter : bool, default False
    compute_sources : bool, default True

    Returns
    -------
    K : ndarray of shape (n_components, d), or None with ``whiten=False``
        The whitening.
    W : ndarray of shape (n_components, n_components)
        The unmixing that follows it.
    S : ndarray of shape (n, n_components), or None without ``compute_sources``
        The sources, ``(X - X_mean) @ (W @ K).T``.
    X_mean : ndarray of shape (d,), or None with ``whiten=False``
        Only with ``return_X_mean``.
    n_iter : int
        Only with ``return_n_iter``.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).laplace(size=(500, 2)) @ [[1, 0.5], [0.4, 1]]
    >>> K, W, S = fastica(X, random_state=0)
    >>> np.allclose(S, (X - X.mean(axis=0)) @ (W @ K).T)
    True
    """
    model = FastICA(n_components, **kwargs).set_output(transform="default").fit(X)
    K, W, mean = None, model.components_, None
    if model.whiten:
        K, mean = model.whitening_, model.mean_
        lengths = np.hypot.reduce(K, axis=1, initial=0)  # of rows that are orthogonal
        with serial_blas():
            W = W @ (K.T / lengths) / lengths
    sources = model.transform(X) if compute_sources else None
    return [K, W, sources] + [mean] * return_X_mean + [model.n_iter_] * return_n_iter


def non_negative_factorization(
    X: Any,
    W: ArrayLike | None = None,
    H: ArrayLike | None = None,
    n_components: int | str | None = "auto",
    *,
    update_H: bool = True,
    **kwargs: Any,
) -> tuple[Floats, Floats, int]:
    """Approximate ``X`` as ``W @ H`` by `NMF`, or find the best W for a given ``H``.

    Parameters
    ----------
    X, W, H
        As for `NMF.fit`.
    n_components, **kwargs
        The parameters of `NMF`.
    update_H : bool, default True
        If False, ``H`` is fixed, and W is found as by `NMF.transform`, which needs no start.

    Returns
    -------
    W : ndarray of shape (n, n_components)
    H : ndarray of shape (n_components, d)
    n_iter : int
        The updates of ``H``, and so 0 if it is fixed.

    Examples
    --------
    >>> W, H, _ = non_negative_factorization([[2, 4], [3, 6]], H=[[1, 2]], update_H=False)
    >>> W.round(6).tolist()
    [[2.0], [3.0]]
    """
    learns = check_flag(update_H, "update_H")
    model = (NMF if learns else _FixedComponents)(n_components, **kwargs)
    amounts = model.set_output(transform="default").fit_transform(X, W=W, H=H)
    return amounts, model.components_, model.n_iter_ if learns else 0


class _FixedComponents(NMF):
    """Takes the `H` that it is given as its fit."""

    def _fit(self, X: Any, W: Any, H: Any, final: bool) -> Floats:
        if H is None:
            raise ValueError("update_H=False needs H.")
        self._solver()
        columns = self._check_training(X).columns._replace(is_sparse=False)
        self.components_ = H = check_companion(H, "H", columns, self._team())[0]
        if not len(H) or H.min() < 0:
            raise ValueError("H must have at least one row, and no negative entry.")
        if self.n_components not in ("auto", None, len(H)):
            raise ValueError(f"H has {len(H)} rows, but n_components is {self.n_components!r}.")
        self.n_iter_ = check_count(self.max_iter, "max_iter")
        return self.transform(X)
