"""Threads that share one object. On free-threaded Python they truly run at once."""

import gc
import pickle
import sysconfig
import threading
from functools import partial

import numpy as np
import oracle
import pytest
from entry_points import ESTIMATORS, labels, three_blobs
from models import outcome
from numpy.testing import assert_array_equal
from process import run_python
from racing import together
from scipy import sparse
from sklearn.base import clone

import nnkit
import nnkit.spatial

N_ROWS, N_MOVED, N_VERSIONS = 400, 30, 25
INDEXES = {
    "BruteForce": nnkit.BruteForce,
    "KDTree": nnkit.KDTree,
    "IVFIndex": nnkit.IVFIndex,
    "LSHIndex": nnkit.LSHIndex,
    "sparse": lambda X, **options: nnkit.BruteForce(sparse.csr_array(X), **options),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_every_reader_sees_one_version_of_an_index(kind, tmp_path):
    """Each update moves the same ids, so an answer must be the oracle's for a single version."""
    rng, ids = np.random.default_rng(0), 7 * np.arange(N_ROWS)
    versions = np.tile(rng.random((N_ROWS, 6)), (N_VERSIONS, 1, 1))
    versions[:, -N_MOVED:] = rng.random((N_VERSIONS, N_MOVED, 6))
    Q, index, done = rng.random((12, 6)), INDEXES[kind](versions[0], ids=ids), threading.Event()
    matrices = [oracle.distances(Q, X) for X in versions]

    def neighbours(searched):
        distances, found = searched.query(Q, 20)
        return distances.tobytes(), (found // 7).tobytes()

    def saved(name):
        index.save(tmp_path / name)
        return neighbours(nnkit.load_index(tmp_path / name))

    def rows():
        found = index.get(ids[-3:])
        return (found.toarray() if kind == "sparse" else found).tobytes()

    def read(look, expected):
        version = 0
        while True:
            is_last = done.is_set()
            version = expected.index(look(), version)  # and never an earlier one
            if is_last:
                assert expected[version] == expected[-1]
                return

    def write():
        try:
            for X in versions[1:]:
                index.upsert(X[-N_MOVED:], ids[-N_MOVED:])
        finally:
            done.set()

    nearest = [tuple(x.tobytes() for x in oracle.nearest(D, 20)) for D in matrices]
    counts = [(D <= 0.8).sum(axis=1).tolist() for D in matrices]
    readers = [
        (lambda: neighbours(index), nearest),
        (lambda: neighbours(pickle.loads(pickle.dumps(index))), nearest),
        (partial(saved, "first"), nearest),
        (partial(saved, "second"), nearest),
        (lambda: index.count_radius(Q, 0.8).tolist(), counts),
        (rows, [X[-3:].tobytes() for X in versions]),
    ]
    together([write, *(partial(read, *reader) for reader in readers)])


def test_threads_save_one_index_that_then_grows(tmp_path):
    X = np.random.default_rng(0).random((1000, 40))
    index = nnkit.BruteForce(X[:600])
    for n in range(600, 1000, 100):
        together([lambda: [index._engine.layout() for _ in range(50)]] * 4)
        index.save(tmp_path / "index")
        index.insert(X[n : n + 100])
        for searched, rows in (nnkit.load_index(tmp_path / "index"), X[:n]), (index, X[: n + 100]):
            expected = oracle.nearest(oracle.distances(X[::25], rows), 3)
            oracle.assert_same(searched.query(X[::25], 3), expected)


@pytest.mark.parametrize(
    ("algorithm", "form", "d"),
    [("kd_tree", np.array, 3), ("brute", np.array, 64), ("brute", sparse.csr_array, 12)],
)
def test_threads_race_to_finish_a_lazy_engine(algorithm, form, d):
    rng = np.random.default_rng(0)
    X, Q = rng.random((2000, d)), rng.random((8, d))
    expected = oracle.nearest(oracle.distances(Q, X), 3)
    message = pickle.dumps(nnkit.NearestNeighbors(n_neighbors=3, algorithm=algorithm).fit(form(X)))

    def ask(model):
        for _ in range(6):
            oracle.assert_same(model.kneighbors(form(Q)), expected)

    for _ in range(5):
        together([partial(ask, pickle.loads(message))] * 4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("template", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_threads_share_a_fitted_model(template):
    X = three_blobs(120, 5)
    model = clone(template).fit(X, labels(X))

    def ask_a_copy():
        return outcome(pickle.loads(pickle.dumps(model)), X[:20])

    expected = ask_a_copy()
    for found in together([ask_a_copy, *[partial(outcome, model, X[:20])] * 3]):
        assert_array_equal(found, expected)


def test_threads_share_a_ported_tree_and_leave_the_collector_on():
    X = np.random.default_rng(0).random((1100, 2))
    expected = set(map(tuple, oracle.pairs(oracle.distances(X, X), 0.03).tolist()))
    tree = pickle.loads(pickle.dumps(nnkit.spatial.KDTree(X)))

    def ask():
        for name in ("mins", "maxes", "indices", "size"):
            assert getattr(tree, name) is not None
            assert pickle.loads(pickle.dumps(tree)).n == len(X)
            assert tree.query_pairs(0.03) == expected

    together([ask] * 4)
    assert gc.isenabled()


def test_threads_race_to_load_the_public_names():
    run_python("""
        from functools import partial
        from racing import together
        import nnkit

        names = nnkit.__all__
        found = together([partial(getattr, nnkit, name) for name in names])
        assert [x.__name__ for x in found] == names
    """)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="it has a GIL")
def test_no_compiled_module_turns_the_gil_on():
    run_python("""
        import importlib, pkgutil, sys, nnkit

        modules = [x.name for x in pkgutil.walk_packages(nnkit._core.__path__, "nnkit._core.")]
        assert len(modules) > 100
        for name in modules:
            importlib.import_module(name)
            assert not sys._is_gil_enabled(), name
    """)
