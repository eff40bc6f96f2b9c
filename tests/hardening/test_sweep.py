"""At the edges of its input, every entry point gives the right answer or a clear error."""

import inspect
import numbers
import sys

import numpy as np
import pytest
from entry_points import CALLS, ESTIMATORS, FORMS, fit_and_ask, three_blobs
from numpy.testing import assert_allclose
from sklearn.base import clone

import nnkit

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore:n_neighbors is",
)
each_call = pytest.mark.parametrize("name", CALLS)
X = three_blobs(90)
DEGENERATE = {
    "empty": X[:0],
    "one row": X[:1],
    "two rows": X[:2],
    "one column": X[:, :1],
    "zeros": 0 * X,
    "constant": 0 * X + 7,
    "two piles": X[np.arange(90) % 2],
    "duplicated": np.repeat(X[:30], 3, axis=0),
    "one far row": np.vstack([X, X[:1] * 1e140]),
}
# Their answers are in the data's units, wholly or in part, and have tests of their own.
IN_UNITS = (
    "KNNImputer",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "NMF",
    "PCA",
    "RadiusNeighborsTransformer",
    "TruncatedSVD",
)


def public_code():
    """Yield each public function and method by name, with its code."""
    for module in (nnkit, nnkit.neighbors, nnkit.spatial):
        for name in module.__all__:
            item = getattr(module, name)
            members = inspect.getmembers(item) if inspect.isclass(item) else [("", item)]
            for key, member in members:
                function = inspect.unwrap(member)
                is_ours = str(getattr(function, "__module__", "")).startswith("nnkit")
                if is_ours and hasattr(function, "__code__") and not key.startswith("_"):
                    yield f"{name} {key}".strip(), function.__code__


def test_every_public_function_and_method_is_swept():
    reached = set()
    sys.setprofile(lambda frame, *_: reached.add(frame.f_code))
    try:
        for call in (CALLS | FORMS).values():
            call(X)
    finally:
        sys.setprofile(None)
    assert {name for name, code in public_code() if code not in reached} == {"show_config"}


def test_every_estimator_is_swept():
    kinds = {getattr(nnkit, name) for name in nnkit.__all__}
    assert {type(model) for model in ESTIMATORS} == {x for x in kinds if hasattr(x, "get_params")}


def finite_or_refused(call, *words):
    """Require finite numbers, or an error that nnkit raised itself, in words for the user."""
    try:
        answer = call()
    except (MemoryError, TypeError, ValueError) as error:
        assert any(word in str(error) for word in words), repr(error)  # noqa: PT017
    else:
        assert np.isfinite(answer).all()


@pytest.mark.parametrize("name", CALLS | FORMS)
@pytest.mark.parametrize("kind", DEGENERATE)
def test_degenerate_data(name, kind):
    words = (
        "X ",
        "k is",
        "n_neighbors",
        "n_components",
        "n_clusters",
        "labels",
        "class",
        "ks ",
        "n_samples",
    )
    finite_or_refused(lambda: (CALLS | FORMS)[name](DEGENERATE[kind]), *words)


@each_call
@pytest.mark.parametrize("unit", [2.0**-480, 2.0**480])
def test_tiny_and_huge_data_gives_the_ordinary_answer(name, unit):
    found, expected = CALLS[name](X * unit, unit), CALLS[name](X)
    if name.startswith(IN_UNITS):
        scaled = found / (np.sqrt(unit) if name.startswith("NMF") else unit)
        found = np.where(found == expected, found, scaled)
    assert_allclose(found, expected, 1e-6, 1e-9)


@each_call
def test_offset_data_gives_the_ordinary_answer(name):
    found, expected = CALLS[name](X + 2.0**30), CALLS[name](X)
    if name.startswith("KNNImputer"):  # which returns the rows themselves
        found = found - 2.0**30
    if name.startswith(("NMF", "Truncated", "TSNE", "UMAP")):  # an origin or rounding matters
        assert np.isfinite(found).all()
    else:
        assert_allclose(found, expected, 1e-4, 1e-4)


@pytest.mark.parametrize("template", ESTIMATORS, ids=repr)
def test_parameters_out_of_range(template):
    for name, usual in template.get_params().items():
        if name == "verbose" or not (usual is None or isinstance(usual, numbers.Number)):
            continue
        endless = name in ("max_iter", "n_epochs", "n_init")
        for value in [-7, 0, np.nan, np.inf, 1e-300, 1e300] + [2**40, 2**70] * (not endless):
            model = clone(template).set_params(**{name: value})
            finite_or_refused(lambda model=model: fit_and_ask(model, X), name, "n_samples")
