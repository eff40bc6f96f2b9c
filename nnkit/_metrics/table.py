"""The table of metrics. Every caller asks it what a metric allows, through `Metric`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnkit._core.runtime.types import Doubles
from nnkit._metrics.covariance import root_of
from nnkit._validation import Cells


class Embedding(NamedTuple):
    """A map from rows to the float64 points that kernels compare."""

    kernel: str
    """Its name in `_core.metric.embed`."""
    pole: float | None = None
    """The greatest latitude, if rows are places."""
    advice: str = ""
    """What to say of a latitude beyond that."""
    n_terms: int | None = None
    """How many numbers, kept beside a row, make it cheap to embed again; if any number does."""
    operand: Callable[[dict[str, Doubles], float], Doubles] | None = None
    """Makes the array that the kernel applies to each row, from the parameters and the power."""

    @property
    def is_unit(self) -> bool:
        """Whether the points are unit vectors, with one more coordinate than there are columns.

        A direction uses that coordinate to mark zero rows.
        """
        return self.operand is None or self.kernel.endswith("directions")


class MetricRecord(NamedTuple):
    """How a metric is computed, and which faster methods hold for it. By default, none does."""

    formula: str
    """The key of two points, by its name in `_core.metric.distance` or `.formulas`."""
    report: str = "key"
    """How a key becomes the distance: as it is, or by its "root", "half" or "arc"."""
    aliases: tuple[str, ...] = ()
    power: float | None = None
    """The p of the Minkowski norm that the distance rises with. Trees and projections need one."""
    takes_p: bool = False
    """Whether the user gives that power."""
    parameters: tuple[str, ...] = ()
    """What its `metric_params` may hold, by their names in `parameters.PARAMETERS`."""
    is_norm: bool = False
    """Whether the distance is that norm of the points' difference, and so convex in each."""
    is_squared: bool = False
    """Whether it is a multiple of the squared Euclidean distance between the points."""
    cells: Cells = "numbers"
    """What its rows may hold."""
    may_be_infinite: bool = False
    """Whether rows that share no column have no distance, for which kernels give infinity."""
    takes_sparse: bool = False
    embedding: Embedding | None = None
    weighted: Embedding | None = None
    """The embedding if it is given weights, unless that is `WEIGHTED`."""
    needs_shares: bool = False
    """Whether a row must be amounts that are not negative, and not all 0."""
    radius: float = 1
    """Of the sphere that arcs lie on."""
    objective: str | None = None
    """The metric whose sum a centre minimises, if it has centres. Arcs stand for squared chords."""
    instead: str | None = None
    """If it is no distance, being negative or least for other rows than itself, what to use."""
    separates_rows: bool = True
    """Whether rows at a distance of 0 are at the same distances from all the others."""
    keeps_values: bool = False
    """Whether a metric of bits compares other numbers as they are, and not as ones."""

    @property
    def counts_bits(self) -> bool:
        """Whether its formula is one of `_core.metric.counts`, for rows that are packed."""
        return self.cells == "bits"


_DIRECTIONS = Embedding("directions", n_terms=2)
_CENTRED = Embedding("centred_directions", n_terms=4)
_DEGREES = Embedding(
    "degrees", 90.0, "-90 to 90 degrees. Are the columns swapped? Latitude comes first."
)
_RADIANS = Embedding(
    "radians",
    float(np.float32(math.pi / 2)),  # a little beyond the pole in float64
    "-pi/2 to pi/2 radians. For degrees, use metric='geo_km'. "
    "If the columns are swapped, put latitude first.",
)
_STANDARDISED = Embedding("scaled", n_terms=0, operand=lambda params, _: 1 / np.sqrt(params["V"]))
_WHITENED = Embedding("mapped", operand=lambda params, _: root_of(params["VI"], "VI")[0])
_EARTH_RADIUS_KM = 6371.0088
_W = ("w", "boxsize")


def _factors(params: dict[str, Doubles], power: float) -> Doubles:
    # As in SciPy, a weight multiplies its column's term. Under Chebyshev's it says if it counts.
    with np.errstate(over="ignore", under="ignore"):
        factors = np.where(params["w"] > 0, params["w"] ** (1 / power), 0)
    if (lost := (params["w"] > 0) & ((factors == 0) | (factors == np.inf))).any():
        raise ValueError(
            f"The weight of column {np.argmax(lost)} is too far from 1 for p={power:g}."
        )
    return factors


def _sizes_and_factors(params: dict[str, Doubles], power: float) -> Doubles:
    sizes = params["boxsize"]
    factors = _factors(params, power) if "w" in params else np.ones_like(sizes)
    return np.column_stack([sizes, factors])


WEIGHTED = Embedding("scaled", operand=_factors)
"""The embedding of a metric that is given weights."""
WRAPPED = Embedding("wrapped", operand=_sizes_and_factors)
"""That of one that is given a periodic box, with or without weights."""

METRICS = {
    "euclidean": MetricRecord(
        "squares",
        "root",
        ("l2",),
        2,
        parameters=_W,
        is_norm=True,
        takes_sparse=True,
        objective="sqeuclidean",
    ),
    "sqeuclidean": MetricRecord(
        "squares", power=2, parameters=_W, is_squared=True, takes_sparse=True
    ),
    "manhattan": MetricRecord(
        "absolute",
        aliases=("l1", "cityblock"),
        power=1,
        parameters=_W,
        is_norm=True,
        takes_sparse=True,
        objective="manhattan",
    ),
    "chebyshev": MetricRecord("largest", power=math.inf, parameters=_W, is_norm=True),
    "minkowski": MetricRecord("minkowski", takes_p=True, parameters=_W, is_norm=True),
    "seuclidean": MetricRecord(
        "squares", "root", power=2, parameters=("V",), is_norm=True, embedding=_STANDARDISED
    ),
    "mahalanobis": MetricRecord(
        "squares", "root", power=2, parameters=("VI",), is_norm=True, embedding=_WHITENED
    ),
    "cosine": MetricRecord(
        "squares",
        "half",
        power=2,
        parameters=("w",),
        is_squared=True,
        takes_sparse=True,
        embedding=_DIRECTIONS,
        weighted=Embedding("directions", operand=_factors),
        objective="cosine",
    ),
    "correlation": MetricRecord(
        "squares",
        "half",
        power=2,
        parameters=("w",),
        is_squared=True,
        embedding=_CENTRED,
        weighted=Embedding("centred_directions", operand=_factors),
    ),
    "inner_product": MetricRecord(
        "minus_product",
        takes_sparse=True,
        instead="metric='cosine', which ranks rows of equal length the same way",
    ),
    "canberra": MetricRecord("canberra", takes_sparse=True),
    "braycurtis": MetricRecord("braycurtis", parameters=("w",)),
    "jensenshannon": MetricRecord(
        "jensenshannon", "root", embedding=Embedding("shares", n_terms=2), needs_shares=True
    ),
    "hamming": MetricRecord(
        "hamming", aliases=("matching",), takes_sparse=True, cells="bits", keeps_values=True
    ),
    "jaccard": MetricRecord("jaccard", aliases=("tanimoto",), takes_sparse=True, cells="bits"),
    "dice": MetricRecord("dice", takes_sparse=True, cells="bits"),
    "sokalsneath": MetricRecord("sokalsneath", takes_sparse=True, cells="bits"),
    "rogerstanimoto": MetricRecord(
        "rogerstanimoto", aliases=("sokalmichener",), takes_sparse=True, cells="bits"
    ),
    "russellrao": MetricRecord(
        "russellrao",
        takes_sparse=True,
        cells="bits",
        instead="metric='jaccard', which puts equal rows at 0",
    ),
    "yule": MetricRecord("yule", takes_sparse=True, cells="bits", separates_rows=False),
    "nan_euclidean": MetricRecord(
        "nan_squares", "root", cells="gaps", may_be_infinite=True, separates_rows=False
    ),
    "gower": MetricRecord(
        "gower", parameters=("ranges", "categorical", "w"), cells="mixed", separates_rows=False
    ),
    "haversine": MetricRecord("squares", "arc", power=2, embedding=_RADIANS, objective="haversine"),
    "geo_km": MetricRecord(
        "squares", "arc", power=2, embedding=_DEGREES, radius=_EARTH_RADIUS_KM, objective="geo_km"
    ),
}

OWN = MetricRecord("own")
"""The record of the user's own metric."""

MAIN_NAMES = {name: main for main, record in METRICS.items() for name in (main, *record.aliases)}
"""Every name that a user may give, with the metric's own."""

EUCLIDEAN_METRICS = [
    name for name, x in METRICS.items() if x.formula == "squares" and x.report != "arc"
]
"""Those that rise with the Euclidean distance between points of any width."""

CENTRE_METRICS = [name for name, main in MAIN_NAMES.items() if METRICS[main].objective]
"""The names under which rows have a centre."""


def main_name(metric: object) -> str | None:
    """Return a metric's own name, or None for anything that is not in the table."""
    return MAIN_NAMES.get(metric) if isinstance(metric, str) else None


def cells_of(metric: object) -> Cells:
    """Return what a table may hold, under the metric that this names."""
    name = main_name(metric)
    return METRICS[name].cells if name else "numbers"


def pole_of(metric: object) -> float | None:
    """Return the greatest latitude, if this names a metric of places."""
    name = main_name(metric)
    embedding = METRICS[name].embedding if name else None
    return embedding.pole if embedding else None
