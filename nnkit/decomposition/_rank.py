"""Choosing the number of principal components by Minka's (2000) evidence for each."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaln

if TYPE_CHECKING:
    from nnkit._core.runtime.types import Floats

# A variance below this share of the first is rounding error, so there is no noise to model.
_ROUNDING = 1e-26


def likeliest_rank(lengths: Floats, n: int) -> int:
    """Return the best rank below d, given all d singular values of n centred rows."""
    variances, d = np.square(lengths / (lengths[0] or 1)), len(lengths)
    rank = int(np.count_nonzero(variances > _ROUNDING))
    if rank < d or d == 1:
        return max(rank, 1)
    k = np.arange(1, d)
    kept, noise = variances[:-1], np.cumsum(variances[::-1])[-2::-1] / (d - k)
    halves, n_angles = (d - k + 1) / 2, d * k - k * (k + 1) / 2
    prior = np.cumsum(gammaln(halves) - halves * math.log(math.pi) - math.log(2))
    fit = -n / 2 * (np.cumsum(np.log(kept)) + (d - k) * np.log(noise))
    # The log determinant of the Hessian has a term for each kept axis with each later one.
    gaps = np.cumsum([_log_sum(x - variances[i + 1 :]) for i, x in enumerate(kept)])
    among_kept = np.cumsum([_log_sum(1 / x - 1 / kept[:i]) for i, x in enumerate(kept)])
    with_noise = (d - k) * [_log_sum(1 / x - 1 / kept[: i + 1]) for i, x in enumerate(noise)]
    hessian = gaps + among_kept + with_noise + n_angles * math.log(n)
    volume = (n_angles + k) * math.log(2 * math.pi) - hessian - k * math.log(n)
    return int(k[np.argmax(prior + fit + volume / 2)])


def _log_sum(differences: Floats) -> float:
    """Sum the logarithms, counting equal variances as apart by rounding."""
    return float(np.log(np.maximum(differences, _ROUNDING)).sum())
