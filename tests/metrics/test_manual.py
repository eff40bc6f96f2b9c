"""The manual's table of which method takes which metric and input is true, and is complete."""

import inspect
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import nnkit
from nnkit._metrics.table import METRICS

PAGE = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text("utf-8")
SECTION = PAGE.partition("## Which method takes what")[2]
names_in = re.compile(r"`([^`]+)`").findall
KINDS = {kind: names_in(x) for kind, x in re.findall(r"^- \*\*(\w+):\*\*(.*)", SECTION, re.M)}
HEADER, _, *ROWS = (
    [cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", SECTION, re.M)
)
TABLE = {
    method: dict(zip(HEADER[1:], cells, strict=True))
    for methods, *cells in ROWS
    for method in names_in(methods)
}

LABELS = np.arange(36) % 3
X = np.random.default_rng(0).uniform(0.1, 0.3, (36, 8)) + 0.9 * (
    np.arange(8) % 3 == LABELS[:, None]
)
SETTINGS = {"n_clusters": 3, "perplexity": 5, "n_neighbors": 4, "n_epochs": 11, "novelty": False}
ARGUMENTS = {"knn_graph": [3], "choose_k": [range(2, 5)], "silhouette_score": [LABELS]}
ARGUMENTS |= {"k_distances": [3], "kmeans_plusplus": [3]}
CALLS = {
    "paired_distances": lambda X, **options: nnkit.paired_distances(X, X, **options),
    "knn": partial(nnkit.knn, k=2),
    'linkage(method="ward")': partial(nnkit.linkage, method="ward"),
    "linkage": partial(nnkit.linkage, method="average"),
    "AgglomerativeClustering": lambda X, **options: nnkit.AgglomerativeClustering(
        linkage="average", **options
    ).fit(X),
    "SpectralClustering": lambda X, **options: nnkit.SpectralClustering(3, **options).fit(X),
}
# Each of these only passes its arguments on to one that the table lists.
WRAPPERS = {
    "dbscan",
    "k_means",
    "kneighbors_graph",
    "pairwise_distances_argmin",
    "pairwise_distances_argmin_min",
    "radius_neighbors_graph",
    "silhouette_samples",
}


def call(method, rows, **options):
    if method in CALLS:
        return CALLS[method](rows, **options)
    public = getattr(nnkit, method)
    if not hasattr(public, "fit"):
        return public(rows, *ARGUMENTS.get(method, []), **options)
    known = inspect.signature(public).parameters
    if "metric_params" in options and "metric_kwds" in known:
        options["metric_kwds"] = options.pop("metric_params")
    return public(**{k: v for k, v in SETTINGS.items() if k in known}, **options).fit(rows, LABELS)


def arguments(name):
    """Return rows and keywords that use a metric, or a kind of input."""
    if name == "sparse":
        return sparse.csr_array(X), {}
    if name == "boxsize":
        return X, {"metric_params": {"boxsize": 2}}
    if name == "precomputed":
        return cdist(X, X), {"metric": name}
    if name == "callable":
        return X, {"metric": lambda u, v: abs(u - v).sum()}
    params = {
        "minkowski": {"p": 3},
        "seuclidean": {"V": np.ones(8)},
        "mahalanobis": {"VI": np.eye(8)},
    }
    options = {"metric": name} | ({"metric_params": params[name]} if name in params else {})
    if METRICS[name].cells == "bits":
        return (X > 0.28), options
    return (X[:, :2] if name in KINDS["Globe"] else X), options


def takes(method, name):
    rows, options = arguments(name)
    try:
        call(method, rows, **options)
    except (TypeError, ValueError):
        return False
    return True


def test_it_lists_every_metric_and_every_method_that_takes_one():
    listed = [name for names in KINDS.values() for name in names]
    assert sorted(listed) == sorted([*METRICS, "boxsize", "callable", "precomputed", "sparse"])
    assert list(KINDS) == HEADER[1:]
    publics = {name: getattr(nnkit, name) for name in nnkit.__all__}
    with_metrics = {
        name
        for name, public in publics.items()
        if callable(public) and "metric" in inspect.signature(public).parameters
    }
    assert with_metrics - WRAPPERS - {"KnnGraph"} <= set(TABLE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", TABLE)
def test_a_method_takes_what_the_table_says(method):
    found = {}
    for kind, names in KINDS.items():
        taken = [name for name in names if takes(method, name)]
        found[kind] = "yes" if taken == names else ", ".join(f"`{name}`" for name in taken)
    assert found == TABLE[method]
