"""Engines keep their rows as given, through updates, saved states and cached layouts."""

import tracemalloc
from contextlib import suppress

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import KINDS
from scipy.sparse import csr_array

import nnkit
from nnkit._engines import radius
from nnkit._engines.brute import BruteEngine
from nnkit._engines.kdtree import TreeEngine
from nnkit._engines.lsh.engine import HashEngine
from nnkit._engines.restoring import restore_engine
from nnkit._engines.sparse import SparseEngine
from nnkit._metrics.dataset import check_dataset

DTYPES = [np.float64, np.float32, np.float16, np.uint8, np.int8]
SEEDS = st.integers(0, 2**32)


def dataset_of(X, metric="euclidean"):
    return check_dataset(X, metric, 2, None, 2, sparse=True, narrow=True)


def random_rows(rng, shape, dtype):
    low = 0 if dtype is np.uint8 else -80
    X = rng.uniform(low, 80, shape).astype(dtype)
    X[::17], X[1::9] = 0, X[1]
    return X


def upsert(engine, rows, values):
    magnitude = max(engine.columns.magnitude, float(abs(values.astype(float)).max()))
    after, steps = engine.plan_upsert(np.array(rows, np.int64), values, magnitude)
    for step in steps:
        step()
    return after


def assert_holds(engine, X, k=4):
    """Compare its live rows, and their exact neighbours, with X and a search of float64 copies."""
    live, metric = engine.live_rows(), engine.metric.name
    np.testing.assert_array_equal(engine.rows_at(live), X)
    np.testing.assert_array_equal(engine.rows_at(live[-3:]), X[-3:])
    wide = X.astype(float)
    points = engine.metric.points(wide, "X", engine.team)
    np.testing.assert_array_equal(engine.points_at(live), points)
    for Q, queries in ((None, None), (wide[:1], points[:1]), (wide[:40], points[:40])):
        distances, rows = nnkit.knn(wide, Q, k=k, metric=metric)
        oracle.assert_same(engine.nearest(queries, k, exact=True), (distances, live[rows]))


@settings(max_examples=120)
@given(
    st.sampled_from(DTYPES),
    st.sampled_from(["euclidean", "cosine", "inner_product", "manhattan", "canberra", "geo_km"]),
    st.integers(1, 70),
    st.sampled_from([3, 90]),
    SEEDS,
)
def test_a_scan_of_rows_as_given_has_the_bits_of_their_points(dtype, metric, d, k, seed):
    X = random_rows(np.random.default_rng(seed), (300, 2 if metric == "geo_km" else d), dtype)
    engine = upsert(BruteEngine(dataset_of(X[:200], metric)), [], X[200:].astype(float))
    assert engine.rows_at(slice(None)).dtype == dtype
    assert_holds(engine, X, k)
    wide = BruteEngine(dataset_of(X.astype(float), metric), 1)
    r = float(np.median(wide.nearest(None, 3).distances))
    np.testing.assert_array_equal(radius.pairs(engine, r, False), radius.pairs(wide, r, False))


@given(st.sampled_from(list(KINDS)), st.integers(1, 40), SEEDS)
def test_decoded_directions_have_the_bits_of_a_division(kind, d, seed):
    rng = np.random.default_rng(seed)
    any_bits = rng.integers(0x7F800000, size=(200, d), dtype=np.uint32).view(np.float32)
    X = np.vstack([KINDS[kind](rng, (200, d)).astype(np.float32), any_bits])
    scaled = X / np.maximum(np.abs(X.astype(float)).max(axis=1, keepdims=True), 5e-324)
    factors = 1 / np.sqrt(np.maximum(oracle.canonical_sum(scaled**2), 1))
    expected = np.column_stack([scaled * factors[:, None], ~X.any(axis=1)])
    np.testing.assert_array_equal(BruteEngine(dataset_of(X, "cosine")).points(), expected)


def test_every_float16_is_read_exactly_or_refused():
    X = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 32)
    finite = np.isfinite(X).all(axis=1)
    np.testing.assert_array_equal(BruteEngine(dataset_of(X[finite])).points(), X[finite])
    for bad in (np.nan, -np.nan, np.inf, -np.inf):
        with pytest.raises(ValueError, match="row 1, column 0"):
            dataset_of(np.float16([[1, -2], [bad, 3]]))


def test_many_rows_search_among_themselves_by_symmetry():
    X = np.random.default_rng(0).normal(size=(7000, 20)).astype(np.float32)
    assert_holds(BruteEngine(dataset_of(X, "cosine")), X)


@pytest.mark.parametrize(
    ("value", "dtype"), [(7, np.uint8), (-1, np.float32), (0.5, np.float32), (0.1, np.float64)]
)
def test_an_insert_widens_only_as_far_as_it_must(value, dtype):
    X, new = np.eye(9, dtype=np.uint8), np.full((1, 9), float(value))
    engine = upsert(BruteEngine(dataset_of(X)), [], new)
    assert engine.dtype == dtype
    assert_holds(engine, np.vstack([X, new]))


def test_a_cosine_scan_holds_its_rows_once():
    X = np.random.default_rng(0).normal(size=(5000, 256)).astype(np.float32)
    tracemalloc.start()
    index = nnkit.BruteForce(X, metric="cosine")
    index.query(k=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.nbytes


@settings(max_examples=60)
@given(
    st.sampled_from([BruteEngine, TreeEngine, lambda data: TreeEngine(data, 2)]),
    st.sampled_from(["euclidean", "cosine", "geo_km"]),
    st.booleans(),
    SEEDS,
)
def test_upserts_delete_and_append_at_once(kind, metric, by_region, seed):
    rng = np.random.default_rng(seed)
    X = random_rows(rng, (400, 2), np.float32)
    engine, n_in_place = kind(dataset_of(X, metric)), 0
    for _ in range(8):
        order = np.argsort(X[:, 0]) if by_region else rng.permutation(len(X))
        doomed, new = np.sort(order[: rng.integers(40)]), random_rows(rng, (25, 2), np.float32)
        engine.plan_upsert(engine.live_rows()[:9], new + 1, 90)  # a plan alone changes nothing
        before, engine = engine, upsert(engine, engine.live_rows()[doomed], new)
        X, n_in_place = np.vstack([np.delete(X, doomed, 0), new]), n_in_place + (before is engine)
        assert_holds(engine, X)
    assert n_in_place >= 4
    assert_holds(restore_engine(engine.state(), engine.layout()), X)


def test_hash_tables_follow_upserts():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(30_000, 6)) @ rng.normal(size=(6, 128))).astype(np.float32)
    engine = HashEngine(dataset_of(X, "cosine"), 0.9, None, None, 0)
    assert engine.is_approximate
    assert engine.layout() == {}
    for first, n in ((0, 3), (3, 500), (503, 2)):
        new = X[first : first + n]
        assert upsert(engine, np.arange(first, first + n), new) is engine
        found = engine.nearest(engine.metric.points(new, "Q", engine.team), 5).indices
        assert found.min() >= first + n
        np.testing.assert_array_equal(found[:, 0], len(X) + first + np.arange(n))


def test_sparse_rows_come_back_as_given():
    X = random_rows(np.random.default_rng(0), (50, 6), np.float32)
    engine = SparseEngine(dataset_of(csr_array(X[:40]), "cosine"))
    engine = restore_engine(upsert(engine, [0], dataset_of(csr_array(X[40:])).values).state())
    np.testing.assert_array_equal(engine.rows_at(np.arange(49)).toarray(), X[1:], strict=True)


@pytest.mark.parametrize("kind", [BruteEngine, TreeEngine])
@pytest.mark.parametrize("metric", ["cosine", "geo_km"])
def test_a_state_of_directions_alone_still_serves(kind, metric):
    X = random_rows(np.random.default_rng(0), (300, 2), np.float32)
    old = kind(dataset_of(X[:250], metric))
    state = {name: item for name, item in old.state().items() if name != "rows"}
    engine = upsert(restore_engine(state | {"points": old.points()}), [], X[250:])
    engine = restore_engine(engine.state(), engine.layout())
    oracle.assert_same(engine.nearest(None, 5), nnkit.knn(X, k=5, metric=metric))
    expected = oracle.directions(X.astype(float)) if metric == "cosine" else X
    np.testing.assert_allclose(engine.rows_at(np.arange(300)), expected, atol=1e-12)


def arrays_of(content):
    return {name: item for name, item in content.items() if isinstance(item, np.ndarray)}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "manhattan"])
@pytest.mark.parametrize("verify", [True, False])
def test_a_layout_is_used_in_place_and_never_written(metric, verify):
    X = random_rows(np.random.default_rng(0), (333, 9), np.float16)
    source = BruteEngine(dataset_of(X[:300], metric))
    state, layout = source.state(), source.layout()
    before = {name: item.copy() for name, item in arrays_of(state | layout).items()}
    engine = restore_engine(state, layout, verify)
    for name, item in arrays_of(engine.state() | engine.layout()).items():
        assert item.size == 0 or np.shares_memory(item, (state | layout)[name])
    assert_holds(engine, X[:300])
    for each in (engine, source):
        assert_holds(upsert(each, [0, 1], X[300:]), X[2:])
    oracle.assert_same(arrays_of(state | layout).values(), before.values())
    assert_holds(restore_engine(state, {"tag": "another CPU", "codes": 0}, verify), X[:300])


def test_a_layout_of_the_wrong_shapes_is_refused():
    engine = BruteEngine(dataset_of(random_rows(np.random.default_rng(0), (99, 5), "f4"), "cosine"))
    state, layout = engine.state(), engine.layout()
    for name, item in arrays_of(layout).items():
        for bad in (np.concatenate([item, item]), item.astype(np.int16), item[..., None], 3):
            with pytest.raises((TypeError, ValueError)):
                restore_engine(state, layout | {name: bad}, False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(60))
def test_no_bytes_in_an_unverified_file_take_a_kernel_out_of_bounds(seed):
    rng = np.random.default_rng(seed)
    metric = ["euclidean", "cosine", "inner_product", "geo_km"][seed % 4]
    n, d = 6500 if seed < 8 else 700, 2 if metric == "geo_km" else rng.integers(1, 40)
    X = random_rows(rng, (n, d), DTYPES[seed % 5])
    source = BruteEngine(dataset_of(X, metric))
    parts = source.state(), source.layout()
    for part in parts:
        for name, item in arrays_of(part).items():
            noise = np.frombuffer(rng.bytes(item.nbytes), item.dtype).reshape(item.shape)
            if item.dtype.kind == "f" and rng.random() < 0.6:
                noise = rng.choice([np.nan, np.inf, -np.inf, -1, 0], item.shape).astype(item.dtype)
            part[name] = np.where(rng.random(item.shape) < rng.choice([0, 0.02, 1]), noise, item)
    engine, queries = restore_engine(*parts, verify=False), source.points_at(slice(50))
    for _ in range(2):
        for asked, k in ((None, 3), (queries, 1), (queries, 40), (queries[:1], 5), (queries, 200)):
            rows = engine.nearest(asked, k).indices
            assert ((rows >= -1) & (rows < engine.n_rows)).all()
        radius.within(engine, queries, np.full(50, 0.5))
        radius.count_within(engine, queries, np.full(50, 0.5))
        engine = upsert(engine, engine.live_rows()[:5], X[:9])
    with suppress(ValueError):  # a rebuild checks the rows
        upsert(engine, engine.live_rows()[: n // 2], X[:9]).nearest(queries, 3)
