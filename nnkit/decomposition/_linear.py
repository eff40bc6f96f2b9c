"""What the decompositions share."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nnkit._estimators.protocol import Estimator
from nnkit._linalg.principal import projected
from nnkit._streaming import ArrayBlocks, Block, Blocks
from nnkit._validation import (
    check_choice,
    check_count,
    check_real,
    check_seed,
    check_table,
    check_unshuffled,
    column_names,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.types import Floats, Seed

# Float32 products are good to about 1e-7 of the first component's spread, and so to 1e-5 of any
# that has this share of it. Lengths between these bounds keep them far from float32's limits.
_LEAST_SHARE, _LEAST_LENGTH, _GREATEST_LENGTH = 0.01, 1e-15, 1e15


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

    def _needs_float64(self, projects: bool) -> bool:
        """Say whether float32 products are too rough to project rows, or else to mix them."""
        return True

    def _projector(self, centre: Floats, axes: Floats) -> Callable[[Block], Floats]:
        return partial(_project_block, centre, axes, self._needs_float64(projects=True))

    def _project(self, X: ArrayLike, centre: Floats, axes: Floats) -> Floats:
        return cast("Floats", self._by_rows(X, self._projector(centre, axes)))

    def _mix(self, X: ArrayLike, components: Floats, mean: Floats | float = 0) -> Floats:
        """Validate amounts of the components, and return the rows that they describe."""
        if names := column_names(X):
            check_unshuffled(names, tuple(self.get_feature_names_out()), "X")
        function = partial(_mix_block, components, mean, self._needs_float64(projects=False))
        if (blocks := self._split(X, 0)) is None:
            values, columns, _ = check_table(X, "X", self._team())
            return function(Block(values, 0, None, columns, self._team()))
        return cast("Floats", blocks.collect(function))


class SingularDecomposition(Decomposition):
    """One whose components are singular vectors, of dense or sparse rows."""

    n_oversamples: int
    power_iteration_normalizer: str
    random_state: Seed
    singular_values_: Floats
    tol: float

    def _needs_float64(self, projects: bool) -> bool:
        lengths = self.singular_values_
        if not (len(lengths) and _LEAST_LENGTH < lengths[0] < _GREATEST_LENGTH):
            return True
        return projects and bool(lengths[-1] < _LEAST_SHARE * lengths[0])

    def _takes_sparse(self) -> bool:
        return True

    def fit_transform(self, X: ArrayLike, y: None = None) -> Floats:
        """Find the components, and return each row's coordinates along them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n, n_components)
        """
        data = self._fit(X)
        if isinstance(data, ArrayBlocks) and data.size == data.n_rows:  # validated, and in memory
            return self._projector(*self._frame())(next(iter(data)))
        return self._project(X, *self._frame())

    def _fit(self, X: ArrayLike) -> Blocks:
        """Fit, and return the validated table."""
        raise NotImplementedError

    def _frame(self) -> tuple[Floats, Floats]:
        """Return the centre, and the axes as columns, that give coordinates."""
        raise NotImplementedError

    def _blocks_to_fit(self, X: ArrayLike, least_rows: int) -> Blocks:
        blocks = self._training_blocks(X, least_rows)
        return blocks or ArrayBlocks(*self._check_training(X, least_rows)[:2], self._team())

    def _check_unused(self, n_powers: object, name: str) -> None:
        """Validate the options of scikit-learn's randomised solver."""
        check_real(n_powers, name, 0)
        check_real(self.tol, "tol", 0)
        check_count(self.n_oversamples, "n_oversamples")
        normalizers = ("auto", "QR", "LU", "none")
        check_choice(self.power_iteration_normalizer, "power_iteration_normalizer", normalizers)
        check_seed(0 if self.random_state is None else self.random_state)


def _project_block(centre: Floats, axes: Floats, precise: bool, block: Block) -> Floats:
    return projected(block.values, centre, axes, block.values.dtype, block.team, None, precise)


def _mix_block(components: Floats, mean: Floats | float, precise: bool, block: Block) -> Floats:
    if block.columns.width != len(components):
        raise ValueError(
            f"X has {block.columns.width} columns, but there are {len(components)} components."
        )
    values, origin, offset = block.values, np.zeros(len(components)), np.zeros(components.shape[1])
    return projected(values, origin, components, values.dtype, block.team, offset - mean, precise)
