"""Canberra, Bray-Curtis, Jensen-Shannon and powers below 1, on awkward rows."""

from decimal import Decimal, localcontext

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from process import run_python
from samples import KINDS

import nnkit
from nnkit._core.runtime.team import supported_levels

FRACTIONS = [{"metric": "minkowski", "p": p} for p in (0.05, 0.5, 0.8)]
FORMULAS = [{"metric": x} for x in ("canberra", "braycurtis", "jensenshannon")] + FRACTIONS


def awkward(kind, d, seed, scale):
    rng = np.random.default_rng(seed)
    rows = KINDS[kind](rng, (150, d))
    rows = rows / max(np.abs(rows).max(), 1) * 10.0**scale * (rng.random(rows.shape) > 0.1)
    if abs(scale) < 38 and rng.random() < 0.5:
        return rows[:120].astype(np.float32), rows[110:]
    return rows[:120], rows[110:]


rows = st.builds(
    awkward,
    st.sampled_from(list(KINDS)),
    st.integers(1, 40),
    st.integers(0, 2**32),
    st.sampled_from([0, 0, -100, -42, -36, 20, 37, 38.5, 100]),
)


@given(rows)
def test_canberra_and_bray_curtis_are_their_canonical_sums(tables):
    X, Q = tables
    gaps, sizes = np.abs(Q[:, None] - X), np.abs(Q[:, None]) + np.abs(X)
    D = oracle.canonical_sum(gaps / np.where(sizes > 0, sizes, 1))
    oracle.assert_same(nnkit.knn(X, Q, k=9, metric="canberra", n_jobs=3), oracle.nearest(D, 9))
    with np.errstate(all="ignore"):
        D = oracle.canonical_sum(gaps) / oracle.canonical_sum(np.abs(Q[:, None] + X))
    D = np.minimum(np.nan_to_num(D), 2.0**100)
    oracle.assert_same(nnkit.knn(X, Q, k=9, metric="braycurtis"), oracle.nearest(D, 9))


@settings(max_examples=settings.default.max_examples * 2)
@given(rows, st.sampled_from([*FORMULAS, {"metric": "minkowski", "p": 40.5}]))
def test_no_bound_rules_out_a_neighbour(tables, options):
    X, Q = tables
    if options["metric"] == "jensenshannon":
        X, Q = (np.abs(x) + ~x.any(axis=1, keepdims=True) for x in tables)
    pairs = np.repeat(Q, len(X), axis=0), np.tile(X, (len(Q), 1))
    D = nnkit.paired_distances(*pairs, **options).reshape(len(Q), len(X))
    index, radii = nnkit.BruteForce(X, **options), np.sort(D)[:, 20]
    oracle.assert_same(index.query(Q, 9), oracle.nearest(D, 9))
    oracle.assert_same(oracle.parts(index.query_radius(Q, radii)), oracle.within(D, radii))
    np.testing.assert_allclose(nnkit.pairwise_distances(Q, X, **options), D, 1e-12)


@pytest.mark.parametrize("gap", [1, 0.3, 0.2, 1e-2, 1e-3])
def test_jensen_shannon_keeps_its_digits_between_similar_rows(gap):
    rng = np.random.default_rng(0)
    u = rng.random(13)
    v = u * (1 + gap * rng.uniform(-1, 1, 13))
    with localcontext(prec=50):
        p, q = ([x / sum(map(Decimal, row)) for x in map(Decimal, row)] for row in (u, v))
        both = [*zip(p, q, strict=True), *zip(q, p, strict=True)]
        expected = float((sum(x * (2 * x / (x + y)).ln() for x, y in both) / 2).sqrt())
    found = nnkit.paired_distances([u, v, 4 * u], [v, u, u], metric="jensenshannon")
    assert found[0] == found[1] == pytest.approx(expected, rel=1e-12, abs=0)
    assert found[2] == 0


def test_the_same_bits_on_every_instruction_set():
    code = f"""
        import hashlib, numpy as np, nnkit
        X = np.random.default_rng(0).random((400, 21)) ** 3
        for options in {FORMULAS}:
            print(hashlib.sha256(np.hstack(nnkit.knn(X, k=9, **options))).hexdigest())
    """
    assert len({run_python(code, NNKIT_SIMD=level).stdout for level in supported_levels()}) == 1


def test_bray_curtis_of_empty_and_of_opposite_rows():
    X = [[0.0, 0.0], [0.0, 0.0], [1.0, 2.0], [-1.0, -2.0]]
    D = nnkit.pairwise_distances(X, metric="braycurtis")
    assert (D[0].tolist(), D[2, 3]) == ([0, 0, 1, 1], 2.0**100)
    assert nnkit.linkage(X[2:], metric="braycurtis")[0, 2] == 2.0**100


@pytest.mark.parametrize(
    ("row", "message"),
    [([1, -1], "negative value at row 1, column 1"), ([0, 0], "only zeros in row 1")],
)
def test_jensen_shannon_refuses_rows_that_are_no_distributions(row, message):
    good, bad = [[1, 2], [3, 1]], [[1, 2], row]
    index = nnkit.BruteForce(good, metric="jensenshannon")
    for call in (
        lambda: nnkit.pairwise_distances(good, bad, metric="jensenshannon"),
        lambda: nnkit.DBSCAN(metric="jensenshannon").fit(bad),
        lambda: index.query(bad),
        lambda: index.insert(bad),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert len(index) == 2


@pytest.mark.parametrize(("p", "message"), [(0, "above 0"), (-1, "above 0"), (1e-3, "overflow")])
def test_powers_that_give_no_distance(p, message):
    with pytest.raises(ValueError, match=message):
        nnkit.knn(np.eye(9), k=1, metric="minkowski", p=p)


@pytest.mark.parametrize("options", [*FORMULAS[:4], {"metric": max}])
def test_a_method_that_does_not_hold_for_a_metric_says_what_to_use(options):
    X = np.eye(3) + 1
    with pytest.raises(ValueError, match="Use BruteForce"):
        nnkit.KDTree(X, **options)
    for kind in (nnkit.LSHIndex, nnkit.IVFIndex):
        with pytest.raises(ValueError, match="build_index"):
            kind(X, **{"metric": options["metric"], "metric_params": {"p": options.get("p")}})
    with pytest.raises(ValueError, match="'average'"):
        nnkit.linkage(X, "ward", **options)
