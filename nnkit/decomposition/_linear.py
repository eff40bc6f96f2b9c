"""What the decompositions share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nnkit._core._limits import require_memory
from nnkit._core._moments import project
from nnkit._estimators.protocol import Estimator
from nnkit._validation import check_table

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core._types import Floats


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Describes each row by its amounts of some `components_`, at the row's own precision."""

    components_: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _project(self, values: Floats, centre: Floats, axes: Floats) -> Floats:
        shape = (len(values), axes.shape[1])
        require_memory(shape[0] * shape[1] * values.itemsize, "The result", "Work in batches.")
        out = project(values, centre, axes, np.empty(shape, values.dtype), self._team())
        if values.itemsize == 4 and np.isinf([out.min(initial=0), out.max(initial=0)]).any():
            raise ValueError("The result is too large for float32. Pass X as float64.")
        return out

    def _mix(self, X: ArrayLike, components: Floats, mean: Floats | float = 0) -> Floats:
        """Validate amounts of the components, and return the rows that they describe."""
        amounts, k = check_table(X, "X", self._team()).values, len(components)
        if amounts.shape[1] != k:
            raise ValueError(f"X has {amounts.shape[1]} columns, but there are {k} components.")
        rows = self._project(amounts, np.zeros(k), components)
        rows += mean
        return rows
