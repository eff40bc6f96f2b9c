"""Opening what earlier releases stored. No other module knows their names or their forms.

A pickle from 0.1.0 names each class and function by the module that held it. Its private classes
come back here as the plain values that `_pickling` now stores in their place.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

# The modules that pickles from 0.1.0 name and that have moved, with their parent if it has gone.
_MOVED = {
    "nnkit._estimators.precomputed",
    "nnkit._metric",
    *(f"nnkit.cluster._{x}" for x in ("agglomerative", "choose_k", "dbscan", "hdbscan")),
    *(f"nnkit.cluster._{x}" for x in ("linkage", "members", "minibatch", "silhouette")),
    "nnkit.distances",
    *(f"nnkit.index._{x}" for x in ("results", "saving")),
    *(f"nnkit.outliers{x}" for x in ("", "._forest", "._lof")),
}
_EMBEDDED_IN_FORMAT_1 = ("cosine", "haversine", "geo_km")
# Above this, a recall from 0.1.0 was measured on the rows' own copies.
_RECALL_OF_COPIES = 0.99


def _metric(name: str, p: float, n_features: int) -> dict[str, Any]:
    return {"metric": name, "p": p, "n_features": n_features}


def _members(values: Any, metric: dict[str, Any], n_jobs: int | None) -> dict[str, Any]:
    return {"values": values, "metric": metric, "n_jobs": n_jobs}


def _restore(content: dict[str, Any], n_jobs: int | None, verbose: bool) -> Any:
    return import_module("nnkit.index._loading").index_from(content, n_jobs, verbose)


class _Moments(NamedTuple):
    counts: Any
    means: Any
    firsts: Any
    squares: Any


_PRIVATE = {
    "_Moments": _Moments,
    "Members": _members,
    "Metric": _metric,
    "Precomputed": SimpleNamespace,
    "restore": _restore,
}


def moved_names(module: str) -> Callable[[str], object]:
    """Return a `__getattr__` that finds the names which this module had in 0.1.0."""

    def find(name: str) -> object:
        if name in _PRIVATE:
            return _PRIVATE[name]
        if name in sys.modules["nnkit"].__all__:
            return getattr(sys.modules["nnkit"], name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _MovedModules:
    """Python asks this finder last, about modules that it has failed to find."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in _MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = moved_names(module.__name__)


def find_moved_modules() -> None:
    """Let `pickle` import the modules that have moved."""
    sys.meta_path.append(_MovedModules())


def _selection(Z: Any, min_cluster_size: int, labels: Any) -> dict[str, Any]:
    """Condense an HDBSCAN's tree again. A label's node is the lowest that holds all its rows."""
    import numpy as np

    from nnkit._core.density.condense import condense
    from nnkit._core.runtime.team import Team

    least = min(min_cluster_size, len(Z) + 2)
    homes, exits, parents, sizes, births, _, _ = condense(Z, least, Team(1))
    _, firsts, counts = np.unique(labels[labels >= 0], return_index=True, return_counts=True)
    selected = homes[labels >= 0][firsts]
    while (is_part := sizes[selected] < counts).any():
        selected = np.where(is_part, parents[selected], selected)
    nodes = {"parents": parents, "sizes": sizes, "births": births, "selected": selected}
    return {"tree": {**nodes, "homes": homes, "exits": exits}, "labels": labels}


def upgrade_model(state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a model from 0.1.0, as they are stored today."""
    state = dict(state)
    if "n_features_in_" in state:
        state["_column_names"] = tuple(state.get("feature_names_in_", ())) or None
    if "_objective" in state:
        state["_metric"] = state.pop("_objective")
    if "_training" in state:
        state["_points"], state["_metric"] = state.pop("_training") or (None, None)
    if "_members" in state:
        state["_training"] = state.pop("_members")
    if "_limits" in state:
        Z, size = state["linkage_matrix_"], state["min_cluster_size"]
        state["_selection"] = _selection(Z, size, state["labels_"])
    if "_index" in state:
        index = state.pop("_index")
        is_matrix = isinstance(index, SimpleNamespace)
        state["_distances"] = vars(index) if is_matrix else None
        state["_engine"] = None if is_matrix else index.__getstate__()
    for name in state.keys() & {"_columns", "_moments"}:
        state[name] = state[name]._asdict()
    return state


def upgrade_index(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of an index from any release, as it is stored today."""
    # Format 1 held embedded points. Those of an angular metric stay so, since the rows are lost.
    if "points" in content and content["metric"] not in _EMBEDDED_IN_FORMAT_1:
        content = {"rows" if name == "points" else name: item for name, item in content.items()}
    if "planes" not in content or "most_reach" in content:
        return content
    # 0.1.0 stored no limits to the queries that suit its hashing, so it is trusted for none.
    recall = content["recall"]
    return content | {
        "most_reach": 0,
        "most_offset": 0,
        "shortest": 1e300,
        "recall": content["target_recall"] if _RECALL_OF_COPIES < recall <= 1 else recall,
    }
