"""The base of every estimator."""

from __future__ import annotations

import warnings
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from nnkit._engines.precomputed import Precomputed
from nnkit._estimators.matrices import refuse_distances_as_points
from nnkit._metrics.dataset import Dataset
from nnkit._metrics.gower import with_ranges
from nnkit._metrics.metric import Metric, check_place_order, is_precomputed
from nnkit._metrics.own import MetricLike, is_own
from nnkit._metrics.parameters import Source, check_params, given_params
from nnkit._metrics.table import cells_of
from nnkit._pickling import Parts, Pickled
from nnkit._streaming import Block, Blocks, is_streamed, stream
from nnkit._validation import (
    Cells,
    Columns,
    Names,
    Table,
    as_floats,
    check_companion,
    check_names,
    check_positive,
    check_table,
    check_team,
    column_labels,
    column_names,
    has_gaps,
    is_sparse,
    names_clash,
    read_cells,
    unnamed_rows,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike

    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats

_Fit = TypeVar("_Fit", bound="Callable[..., Any]")


def all_or_nothing(fit: _Fit) -> _Fit:
    """Run a fitting method on a stand-in, so that an error or Ctrl-C leaves the model as it was.

    The method must replace attributes, and never change one in place.
    """

    @wraps(fit)
    def fit_stand_in(self: Any, *args: Any, **kwargs: Any) -> Any:
        stand_in = object.__new__(type(self))
        vars(stand_in).update(vars(self))
        result = fit(stand_in, *args, **kwargs)
        self.__dict__ = vars(stand_in)
        return self if result is stand_in else result

    return cast(_Fit, fit_stand_in)


class Estimator(Pickled, BaseEstimator):
    """Reads parameters and tables through nnkit's validator."""

    metric: MetricLike
    n_jobs: int | None
    _column_names: Names
    # What the fitted model's rows may hold. Models of plain numbers store neither.
    _cells: Cells = "numbers"
    _categorical: tuple[int, ...] = ()
    _METRIC_OPTIONS = "metric_params"
    _PARTS: ClassVar[Parts] = {"_metric": Metric.restore}

    def _team(self) -> Team:
        return check_team(self.n_jobs)

    def _verbose(self) -> bool:
        return bool(getattr(self, "verbose", False))

    def _takes_sparse(self) -> bool:
        return False

    def _takes_cells(self) -> Cells:
        return "numbers"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse()
        tags.input_tags.allow_nan = has_gaps(self._takes_cells())
        tags.input_tags.string = self._takes_cells() == "mixed"
        return tags

    def _check_fitted(self) -> None:
        if "n_features_in_" not in vars(self):  # scikit-learn's check costs as much as a query
            check_is_fitted(self)

    def _check_training(self, X: ArrayLike, least_rows: int = 1) -> Table:
        """Validate the table to fit, and note its columns."""
        if (cells := self._takes_cells()) != self._cells:
            self._cells = cells
        table = check_table(X, "X", self._team(), sparse=self._takes_sparse(), cells=cells)
        self._require_rows(table.values.shape[0], least_rows)
        self._note_columns(X, table.values, reset=True)
        self._magnitude = table.columns.magnitude
        return table

    def _require_rows(self, n: int, least: int) -> None:
        if n < least:
            raise ValueError(f"X has n_samples={n}, but this {type(self).__name__} needs {least}.")

    def _check_new(self, X: ArrayLike) -> tuple[Floats, float]:
        """Validate rows for the fitted model; return them and the larger side's magnitude."""
        self._check_fitted()
        sparse, team = is_sparse(X) and self._takes_sparse(), self._team()
        values: Any = X if sparse else read_cells(X, "X", self._cells, self._categorical, team)[0]
        if values.ndim != 2:
            check_table(values, "X", team, sparse=sparse, cells=self._cells)
        self._note_columns(X, values, reset=False)
        columns = Columns(values.shape[1], None, self._magnitude, sparse, self._cells)
        return check_companion(values, "X", columns, team, sparse)[:2]

    def _split(self, X: Any, beside: float | None = None) -> Blocks | None:
        """Validate a table that is to be read in blocks. For any other, return None.

        Any but the table to fit comes `beside` some magnitude.
        """
        return stream(X, "X", self._team(), beside or 0) if is_streamed(X) else None

    def _training_blocks(self, X: Any, least_rows: int) -> Blocks | None:
        """Do as `_check_training` does, if the table is to be read in blocks."""
        blocks = self._split(X)
        if blocks is not None:
            self._require_rows(blocks.n_rows, least_rows)
            self._note_columns(X, np.empty((0, blocks.columns.width)), reset=True)
            self._magnitude = blocks.columns.magnitude
        return blocks

    def _new_blocks(self, X: Any) -> Blocks | None:
        """Do as `_check_new` does, if the table is to be read in blocks."""
        self._check_fitted()
        blocks = self._split(X, self._magnitude)
        if blocks is not None:
            self._note_columns(X, np.empty((0, blocks.columns.width)), reset=False)
        return blocks

    def _by_rows(self, X: Any, function: Callable[[Block], Any]) -> Any:
        """Validate new rows, and answer for each by a function that takes a block of them."""
        blocks = self._new_blocks(X)
        return function(self._new_block(X)) if blocks is None else blocks.collect(function)

    def _new_block(self, X: Any) -> Block:
        values, magnitude = self._check_new(X)
        columns = Columns(values.shape[1], None, magnitude, is_sparse(values))
        return Block(values, 0, None, columns, self._team())

    def _note_columns(self, X: ArrayLike, values: Any, *, reset: bool) -> None:
        """Record or compare the number of columns and their names."""
        check_place_order(getattr(self, "metric", None), X, "X")
        names = column_names(X)
        if reset:
            self._column_names, self.n_features_in_ = names, values.shape[1]
            vars(self).pop("feature_names_in_", None)
            if names is not None and all(isinstance(x, str) for x in column_labels(X)):
                self.feature_names_in_ = np.array(names, object)
            return
        if names_clash(names, self._column_names):
            # scikit-learn's own error comes first, for the kinds of frame that it knows.
            with unnamed_rows():
                validate_data(self, X, reset=False, skip_check_array=True)
            check_names(names, self._column_names, "X")
        is_new = names is None or names != self._column_names
        has_names = names is not None or hasattr(self, "feature_names_in_")
        if (is_new and has_names) or values.shape[1] != self.n_features_in_:
            validate_data(self, values if names is None else X, reset=False, skip_check_array=True)

    def _check_metric(
        self, n_features: int, source: Source = None, table: Table | None = None
    ) -> Metric | None:
        """Validate `metric`, `p` and `metric_params`. None stands for precomputed distances."""
        takes_distances = is_precomputed(self.metric)
        if is_own(self.metric):
            return Metric(self.metric, 2, n_features, getattr(self, self._METRIC_OPTIONS, None))
        params = given_params(getattr(self, self._METRIC_OPTIONS, None), self._METRIC_OPTIONS)
        p = params.pop("p", own_p := getattr(self, "p", None))
        if source and own_p not in (None, 2, p):
            message = f"p={own_p} is unused, since metric_params has p={p}."
            warnings.warn(message, SyntaxWarning, stacklevel=6)
        p = 2 if p is None else check_positive(p, "p")
        if takes_distances:
            check_params(params, (), "precomputed", n_features, None)
            return None
        if table is not None and table.columns.cells == "mixed":
            params = with_ranges(params, [table])
        metric = Metric(
            self.metric, p if self.metric == "minkowski" else 2, n_features, params, source
        )
        if method := self._distance_user():
            metric.require_distance(method)
        return metric

    def _distance_user(self) -> str | None:
        """Name what needs a true distance here, or return None if a ranking is enough."""
        return type(self).__name__

    def _refuse(self, name: str, reason: str) -> None:
        """Refuse an option of scikit-learn's that nnkit lacks."""
        if getattr(self, name) is not None and getattr(self, name) is not False:
            raise ValueError(f"nnkit's {type(self).__name__} does not support {name}: {reason}")


class DistanceEstimator(Estimator):
    """Takes points with a metric, or their distances."""

    _TAKES_INFINITY = False

    def _takes_cells(self) -> Cells:
        return cells_of(self.metric)

    def _takes_matrix(self) -> bool:
        return isinstance(self.metric, str) and self.metric == "precomputed"

    def _takes_sparse(self) -> bool:
        try:
            metric = self._check_metric(2)
        except (TypeError, ValueError):  # `fit` reports it
            return False
        return metric is not None and metric.takes_sparse

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.pairwise = inputs.positive_only = self._takes_matrix()
        inputs.sparse |= self._takes_matrix()
        return tags

    def _check_data(
        self, X: Any, least_rows: int = 1, *, symmetric: bool = False, own: bool = False
    ) -> Dataset | Precomputed:
        """Validate what is to be fitted. To `own` a matrix is to copy it."""
        if self._takes_matrix():
            self._check_metric(2)
            matrix = Precomputed(
                X, self._team(), square=True, own=own, infinite=self._TAKES_INFINITY
            )
            self._require_rows(matrix.shape[0], least_rows)
            self._note_columns(X, matrix, reset=True)
            return matrix.symmetric(self._team()) if symmetric else matrix
        values, columns, is_copy = table = self._check_training(X, least_rows)
        metric = self._check_metric(columns.width, (values, self._team()), table)
        assert metric is not None
        if metric.takes_gaps:
            self._categorical = metric.categorical
        metric.check(values, "X")
        if isinstance(self, ClusterMixin):
            refuse_distances_as_points(values)
        return Dataset(self._team(), metric, values, columns, is_copy)

    def _check_new_distances(self, X: Any) -> Precomputed:
        matrix = Precomputed(X, self._team(), infinite=self._TAKES_INFINITY)
        self._note_columns(X, matrix, reset=False)
        return matrix


def check_weights(sample_weight: ArrayLike | None, n: int) -> Doubles | None:
    """Validate a weight for each of n rows, or one for all, and return a copy."""
    if sample_weight is None:
        return None
    weights = as_floats(sample_weight, "sample_weight")[0]
    if weights.shape not in ((), (n,)):
        raise ValueError(f"sample_weight must have shape ({n},), not {weights.shape}.")
    weights = np.broadcast_to(weights, n).astype(np.float64)
    bad = ~((weights >= 0) & (weights <= 1e150))
    if bad.any():
        raise ValueError(
            f"sample_weight must be from 0 to 1e150, but is {weights[np.argmax(bad)]} "
            f"at row {np.argmax(bad)}."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row: one weight must be above zero.")
    return weights
