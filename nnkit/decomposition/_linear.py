"""What the decompositions share."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nnkit._core.linalg.moments import project
from nnkit._core.runtime.limits import require_memory
from nnkit._estimators.protocol import Estimator
from nnkit._streaming import Block
from nnkit._validation import check_table, check_unshuffled, column_names

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats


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

    def _project(self, X: ArrayLike, centre: Floats, axes: Floats) -> Floats:
        return cast("Floats", self._by_rows(X, partial(_project_block, centre, axes)))

    def _mix(self, X: ArrayLike, components: Floats, mean: Floats | float = 0) -> Floats:
        """Validate amounts of the components, and return the rows that they describe."""
        if names := column_names(X):
            check_unshuffled(names, tuple(self.get_feature_names_out()), "X")
        blocks, function = self._split(X, 0), partial(_mix_block, components, mean)
        if blocks is None:
            values, columns, _ = check_table(X, "X", self._team())
            return function(Block(values, 0, None, columns, self._team()))
        return cast("Floats", blocks.collect(function))


def _project_block(centre: Floats, axes: Floats, block: Block) -> Floats:
    values, shape = block.values, (len(block.values), axes.shape[1])
    require_memory(shape[0] * shape[1] * values.itemsize, "The result", "Work in batches.")
    out = project(values, centre, axes, np.empty(shape, values.dtype), block.team)
    if values.itemsize == 4 and np.isinf([out.min(initial=0), out.max(initial=0)]).any():
        raise ValueError("The result is too large for float32. Pass X as float64.")
    return out


def _mix_block(components: Floats, mean: Floats | float, block: Block) -> Floats:
    if block.columns.width != len(components):
        raise ValueError(
            f"X has {block.columns.width} columns, but there are {len(components)} components."
        )
    rows = _project_block(np.zeros(len(components)), components, block)
    rows += mean
    return rows
