"""The estimators of `nnkit.neighbors` that search, and its functions."""

from collections.abc import Iterator

from bench.sweep.calls import Call, Holding, Model, function
from bench.sweep.tables import Table

SMALL = [Table(1000, 3), Table(1000, 50), Table(1000, 12, "skewed", "frame")]
LARGE = [
    Table(100_000, 2, "repeated"),
    Table(20_000, 12, "skewed", "frame"),
    Table(20_000, 384, form="float32"),
    Table(10_000, 20_000, "words"),
]
NEAR = {"radius": Holding(30)}
# Each estimator, the settings that it needs, and the method that uses it.
ESTIMATORS = [
    ("NearestNeighbors", {}, "kneighbors"),
    ("NearestNeighbors", NEAR, "radius_neighbors"),
    ("KNeighborsClassifier", {}, "predict"),
    ("KNeighborsRegressor", {}, "predict"),
    ("KNeighborsTransformer", {}, "transform"),
    ("RadiusNeighborsClassifier", {**NEAR, "outlier_label": "most_frequent"}, "predict"),
    ("RadiusNeighborsRegressor", NEAR, "predict"),
    ("RadiusNeighborsTransformer", NEAR, "transform"),
]


def calls() -> Iterator[Call]:
    """Yield this family's calls."""
    for turn, (name, settings, method) in enumerate(ESTIMATORS):
        path = f"neighbors.{name}"
        for table in SMALL:
            yield Model(path, table, settings).fit_and_use(method, 1000)
        for table in LARGE[turn % 2 :: 2]:
            yield from Model(path, table, settings).use(method, 1, 1000)
    for table in [*SMALL, *LARGE]:
        model = Model("neighbors.KNeighborsClassifier", table, {"weights": "distance"})
        yield model.fit_and_use("predict_proba", 5)
        yield model.load_and_use("predict")
    for table in SMALL:
        yield function("neighbors.kneighbors_graph", table, n_neighbors=10)
        yield function("neighbors.radius_neighbors_graph", table, **NEAR)
