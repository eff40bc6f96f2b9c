"""A metric with its parameters, and the points that kernels compare under it."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._core.brute.screen import can_screen
from nnkit._core.metric.distance import Distance
from nnkit._core.metric.embed import embed
from nnkit._core.metric.stored import StoredPoints
from nnkit._core.sparse.rows import directions
from nnkit._metrics.gower import scales_of
from nnkit._metrics.own import OwnMetric, is_own
from nnkit._metrics.packing import are_words, check_padding, packed_points
from nnkit._metrics.parameters import PARAMETERS, MetricParams, Source, check_params, given_params
from nnkit._metrics.table import MAIN_NAMES, METRICS, OWN, WEIGHTED, WRAPPED, pole_of
from nnkit._validation import (
    GREATEST_MAGNITUDE,
    Bits,
    check_choice,
    check_latitude_first,
    check_positive,
    dense_advice,
    has_gaps,
    is_sparse,
)

if TYPE_CHECKING:
    from nnkit._core.runtime.team import Team
    from nnkit._core.runtime.types import Doubles, Floats, Values

# Narrow rows are widened this many values at a time.
_WIDENED_VALUES = 1 << 22
# A state holds each parameter under its name, with this before it.
_STORED_PARAM = "metric_"
# Minkowski's powers that have a metric of their own.
_NAMED_POWERS = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}


def check_place_order(metric: Any, data: Any, name: str) -> None:
    """Refuse a frame of longitudes and latitudes, if `metric` would read them the other way."""
    if pole_of(metric):
        check_latitude_first(data, name)


def is_precomputed(metric: Any) -> bool:
    """Validate the name of a metric, which may be "precomputed", and say whether it is."""
    if is_own(metric):
        return False
    return check_choice(metric, "metric", [*MAIN_NAMES, "precomputed"]) == "precomputed"


def _name_with_power(metric: Any, p: float, n_features: int) -> str:
    """Return the main name of a metric, which for Minkowski's may depend on a positive p."""
    name = MAIN_NAMES[check_choice(metric, "metric", MAIN_NAMES)]
    if not METRICS[name].takes_p:
        if p != 2 and _NAMED_POWERS.get(p) != name:
            raise ValueError(f"p={p:g} needs metric='minkowski'; metric={metric!r} has no power.")
        return name
    # A distance may be n_features ** (1 / p) times the largest gap.
    if p < (least := math.log(max(n_features, 2), GREATEST_MAGNITUDE)):
        raise ValueError(f"p={p:g} would overflow on these columns. It must be above {least:.2g}.")
    return _NAMED_POWERS.get(p, name)


def widened(values: Values) -> Floats:
    """Return rows in float32 at least, which kernels take."""
    if isinstance(values, Bits):
        values = values.unpack().view(np.uint8)
    return values if values.dtype.itemsize >= 4 else StoredPoints(values)[:]


def _check_shares(values: Values, name: str, first_row: int, metric: str) -> None:
    if values.min(initial=0) < 0:
        row, column = np.unravel_index(np.argmax(values < 0), values.shape)
        fault = f"has a negative value at row {first_row + row}, column {column}"
    elif not (has_mass := values.any(axis=1)).all():
        fault = f"has only zeros in row {first_row + np.argmin(has_mass)}"
    else:
        return
    raise ValueError(
        f"{name} {fault}, but metric={metric!r} compares distributions, such as counts. "
        "metric='braycurtis' takes any rows."
    )


class Metric:
    """A validated metric, for rows of `n_features` columns.

    A parameter that it needs and is not given is derived from the `source`, and is then fixed.
    One that takes both bits and other numbers `is_packed` if told so, or if its source is `Bits`.
    """

    def __init__(
        self,
        metric: Any,
        p: Any,
        n_features: int,
        params: MetricParams = None,
        source: Source = None,
        is_packed: bool = False,
    ) -> None:
        self._keywords: dict[str, Any] = {}  # for the user's own metric
        self.own = metric if is_own(metric) else None
        if self.own is None:
            given = given_params(params)
            power = check_positive(given.pop("p", p), "p")
            self.name = _name_with_power(metric, power, n_features)
            record = METRICS[self.name]
            self.params = check_params(given, record.parameters, metric, n_features, source)
        else:
            self.name, record, power = "callable", OWN, 2.0
            self.params, self._keywords = {}, given_params(params, keeps_none=True)
            if p != 2:  # scikit-learn's functions pass it on
                self._keywords.setdefault("p", p)
        self.record = record
        self.p = power if record.takes_p else 2.0
        self.power = norm_power = power if record.takes_p else record.power
        if power < 1:  # the triangle inequality fails
            self.record, self.power = record._replace(is_norm=False), None
        self.embedding = (record.weighted or WEIGHTED) if "w" in self.params else record.embedding
        self.is_periodic = "boxsize" in self.params and bool(self.params["boxsize"].any())
        if self.is_periodic:
            self.embedding = WRAPPED
        if self.takes_gaps:  # whose formula takes any weights itself
            self.embedding = None
        self.pole = pole_of(self.name)
        self.is_unit = bool(self.embedding and self.embedding.is_unit)
        self._operand, self._gain, self._side = None, 1.0, 0.0
        if self.embedding and self.embedding.operand:
            self._operand = self.embedding.operand(self.params, norm_power or 1)
            self._gain = float(np.abs(self._operand).reshape(n_features, -1).sum(axis=1).max())
        if self.pole and n_features != 2:
            raise ValueError(
                f"metric={metric!r} needs 2 columns, latitude and longitude, not {n_features}."
            )
        self.n_features, self.n_coordinates = n_features, n_features + self.is_unit
        is_packed = is_packed or (source is not None and isinstance(source[0], Bits))
        self.is_packed = record.counts_bits and (is_packed or not record.keeps_values)
        self.distance = Distance(
            record.formula, record.report, self.n_coordinates, self.p, record.radius, self.is_packed
        )
        if self.own is not None:
            self.distance.measure_by(OwnMetric(self.own, self._keywords))
        if record.cells == "mixed":
            self.distance.scale_by(*scales_of(self.params))
        if self.is_periodic:
            self._enter_box()

    def _enter_box(self) -> None:
        """Measure the shorter way round, and give up what holds only in open space."""
        assert self._operand is not None
        periods = self.periods
        self.distance.in_box(np.where(periods > 0, periods, np.inf))
        self.record = self.record._replace(is_norm=False, is_squared=False, objective=None)
        self.power, self._gain, self._side = None, self._operand[:, 1].max(), periods.max()

    @property
    def periods(self) -> Doubles:
        """The period of each embedded coordinate in a periodic box, or 0 for an open one."""
        assert self._operand is not None
        return np.asarray(self._operand.prod(axis=1))

    @property
    def given(self) -> Any:
        """Its main name, or the user's own metric itself."""
        return self.name if self.own is None else self.own

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that name this metric to a public function."""
        return {"metric": self.given, "p": self.p, "metric_params": self.params | self._keywords}

    @property
    def takes_sparse(self) -> bool:
        """Whether it compares sparse rows as they are."""
        return self.record.takes_sparse and not self.params

    @property
    def takes_gaps(self) -> bool:
        """Whether its rows may have NaN."""
        return has_gaps(self.record.cells)

    @property
    def categorical(self) -> tuple[int, ...]:
        """The columns whose values are only equal or not, and so may be text."""
        is_mixed = self.record.cells == "mixed"
        return tuple(np.flatnonzero(self.params["ranges"] == 0).tolist()) if is_mixed else ()

    @property
    def allows_tree(self) -> bool:
        """Whether a box bounds the distances to the points within it."""
        return self.distance.has_tree_bounds

    @property
    def allows_screen(self) -> bool:
        """Whether int8 codes bound its distances."""
        return can_screen(self.distance, self.n_coordinates)

    @property
    def is_distance(self) -> bool:
        """Whether its values are 0 between equal rows, and never less."""
        return self.record.instead is None

    @property
    def least(self) -> float:
        """The least value that it can report, and so the least valid radius."""
        return 0 if self.is_distance else -math.inf

    def require_distance(self, method: str) -> None:
        """Refuse a metric that only ranks neighbours."""
        if not self.is_distance:
            raise ValueError(
                f"{method} needs a true distance, which metric={self.name!r} is not. "
                f"Use {self.record.instead}."
            )

    def require_open(self, method: str, instead: str) -> None:
        """Refuse a periodic box."""
        if self.is_periodic:
            raise ValueError(f"{method} cannot work in a periodic box. Use {instead}.")

    def state(self) -> dict[str, Any]:
        """Return what a pickle or a file holds of it."""
        params: dict[str, Any] = {_STORED_PARAM + name: x for name, x in self.params.items()}
        if self.own is not None:
            params = {"metric_keywords": self._keywords}
        state = {"metric": self.given, "p": self.p, "n_features": self.n_features, **params}
        return state | {"packed": True} if self.is_packed else state

    @staticmethod
    def restore(state: dict[str, Any]) -> Metric:
        """Return the metric that a `state` describes."""
        params = {name: state.get(_STORED_PARAM + name) for name in PARAMETERS}
        params, is_packed = state.get("metric_keywords", params), "packed" in state
        return metric_for(state["metric"], state["p"], state["n_features"], params, None, is_packed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Metric.restore, (self.state(),)  # for Dask's tasks

    def extent(self, magnitude: float) -> float:
        """Return the largest coordinate of the points, given that of the rows."""
        return 1 if self.is_unit else max(self._gain * magnitude, self._side)

    def check(self, values: Floats, name: str, first_row: int = 0) -> None:
        """Refuse rows that the metric has no meaning for."""
        if not self.takes_sparse and is_sparse(values):
            *others, last = (repr(x) for x, record in METRICS.items() if record.takes_sparse)
            raise ValueError(
                f"{name} is sparse, which needs metric={', '.join(others)} or {last}, "
                f"with no metric_params. {self.name!r} needs dense rows. "
                + dense_advice(values, name)
            )
        if self.is_packed and are_words(values):
            check_padding(values, self.n_features)
        if self.record.needs_shares:
            _check_shares(values, name, first_row, self.name)
        if self.embedding and self.pole and (beyond := np.abs(values[:, 0]) > self.pole).any():
            row = np.argmax(beyond)
            raise ValueError(
                f"{name} has latitude {values[row, 0]:g} at row {first_row + row}, column 0, "
                f"outside {self.embedding.advice}"
            )

    def points(self, values: Floats, name: str, team: Team) -> Floats:
        """Return the points that kernels compare: `values` itself, unless the metric embeds it."""
        if self.is_packed:
            return packed_points(values, name, self.name, self.record.keeps_values)
        if self.embedding is None:
            return widened(values)
        self.check(values, name)
        return directions(values, team) if is_sparse(values) else self.new_points(values, team)

    def new_points(self, values: Floats, team: Team) -> Floats:
        """Return the points for checked `values`, in new memory."""
        values = widened(values)
        dtype = np.dtype(np.float64) if self.embedding else values.dtype
        points = np.empty((len(values), self.n_coordinates), dtype)
        self._embed(values, points, team)
        return points

    def _embed(self, values: Floats, out: Floats, team: Team, as_terms: bool = False) -> None:
        kernel = self.embedding.kernel if self.embedding else None
        if not embed(values, kernel, out, team, self._operand, GREATEST_MAGNITUDE, as_terms):
            raise ValueError(
                f"The rows pass {GREATEST_MAGNITUDE} once metric_params scale them. Rescale either."
            )

    @property
    def n_terms(self) -> int:
        """The number of `terms` for each row."""
        if self.embedding is None:
            return 0
        return self.n_coordinates if self.embedding.n_terms is None else self.embedding.n_terms

    def terms(self, values: Values, team: Team) -> Doubles:
        """Return what a scan keeps beside checked, dense rows, for `stored_points`."""
        terms = np.empty((len(values), self.n_terms))
        if self.embedding:
            as_terms = self.embedding.n_terms is not None
            run = _WIDENED_VALUES // self.n_features + 1
            for i in range(0, len(values), run):
                self._embed(widened(values[i : i + run]), terms[i : i + run], team, as_terms)
        return terms

    def stored_points(self, values: Values, terms: Doubles) -> Floats | StoredPoints:
        """Return the points for rows and their terms, which are decoded only as they are read."""
        if self.embedding and self.embedding.n_terms is None:
            return terms
        if self.embedding:
            return StoredPoints(values, terms if self.n_terms else None, self._operand)
        return values if values.itemsize >= 4 else StoredPoints(values)

    def rows_for(self, points: Floats) -> Floats:
        """Return rows that lie in the directions of embedded points."""
        if self.embedding is None or self.embedding.pole is None:
            return points[:, : self.n_features]
        x, y, z = points.T
        places = np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
        return np.degrees(places) if self.embedding.kernel == "degrees" else places


# The names of the metrics that derive nothing from the rows.
_FIXED_NAMES = frozenset(
    name
    for name, main in MAIN_NAMES.items()
    if not any(PARAMETERS[x].default for x in METRICS[main].parameters)
)
_shared_metric = lru_cache(maxsize=64)(Metric)


def metric_for(
    metric: Any,
    p: Any,
    n_features: int,
    params: MetricParams = None,
    source: Source = None,
    is_packed: bool = False,
) -> Metric:
    """Return a `Metric`. None ever changes, so calls share those that have no parameters."""
    is_plain = type(metric) is str and metric in _FIXED_NAMES and type(p) in (int, float)
    if not is_plain or (params is not None and given_params(params)):
        return Metric(metric, p, n_features, params, source, is_packed)
    is_packed = is_packed or (source is not None and isinstance(source[0], Bits))
    return _shared_metric(metric, p, n_features, None, None, is_packed)
