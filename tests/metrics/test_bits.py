"""The metrics that count bits give SciPy's values on packed rows, through every method."""

import pickle
import tracemalloc

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster, metrics, model_selection

import nnkit
from nnkit import Bits
from nnkit._metrics.table import METRICS

COUNTED = [name for name, record in METRICS.items() if record.counts_bits]
each_metric = pytest.mark.parametrize("metric", COUNTED)
each_distance = pytest.mark.parametrize("metric", [x for x in COUNTED if not METRICS[x].instead])


def packed(rows):
    return Bits(np.packbits(rows, axis=-1), rows.shape[-1])


def definition(Q, X, metric):
    return np.nan_to_num(cdist(Q, X, metric))  # 0 / 0, between two empty rows


def families(n, d, density=0.3, seed=0):
    """Return rows that vary three patterns, and which each is from."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % 3
    patterns, fresh = rng.random((3, d)) < density, rng.random((n, d)) < density
    return np.where(
        rng.random((n, d)) < rng.uniform(0, 0.4, (n, 1)), fresh, patterns[labels]
    ), labels


def awkward(n, d, density, seed):
    """Return rows among which some are repeated, empty or full."""
    X, rng = families(n, d, density, seed)[0], np.random.default_rng(seed)
    X[rng.integers(n, size=n // 5)] = X[0]
    if seed % 2:
        X[rng.integers(n, size=3)], X[rng.integers(n, size=2)] = False, True
    return X


@settings(max_examples=120)
@given(
    st.sampled_from(COUNTED),
    st.sampled_from([1, 7, 64, 65, 128, 166, 256, 300, 384, 512, 1024, 1100]),
    st.sampled_from([0.03, 0.5, 0.9]),
    st.sampled_from([1, 3, 20]),
    st.sampled_from([30, 513, 1400, 2600]),
    st.integers(0, 2**32),
)
def test_search_and_distances_equal_scipy(metric, d, density, m, n, seed):
    rows = awkward(n + m, d, density, seed)
    X, Q, k = rows[m:], rows[:m], 1 + seed % 25
    D = definition(Q, X, metric)
    np.testing.assert_array_equal(nnkit.pairwise_distances(Q, X, metric=metric), D, strict=True)
    np.testing.assert_array_equal(nnkit.paired_distances(packed(X), Q[0], metric=metric), D[0])
    oracle.assert_same(nnkit.knn(X, packed(Q), k=k, metric=metric), oracle.nearest(D, k))
    index = nnkit.BruteForce(packed(X), metric=metric, n_jobs=1 + seed % 3)
    r, where = np.sort(D)[:, k], np.random.default_rng(seed).random(n) < [0.02, 0.7][seed >> 1 & 1]
    oracle.assert_same(oracle.parts(index.query_radius(Q, r)), oracle.within(D, r))
    found = index.query(Q, k, max_distance=r[0], where=where)
    oracle.assert_same(found, oracle.nearest(D, k, r[0], where))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize("d", [16_384, 16_500])
def test_the_widest_rows_that_are_sliced_and_wider_ones(metric, d):
    X = awkward(560, d, 0.6, 1)
    X[:2] = [[True], [False]]
    found = nnkit.knn(X, X[:8], k=4, metric=metric, n_jobs=1)
    oracle.assert_same(found, oracle.nearest(definition(X[:8], X, metric), 4))


@pytest.mark.parametrize("metric", ["hamming", "dice"])
def test_threads_that_split_the_rows_or_the_queries(metric):
    X = awkward(30_000, 96, 0.4, 3)
    for Q in (X[-10:], X[-200:]):
        expected = oracle.nearest(definition(Q[-10:], X, metric), 12)
        for n_jobs in (1, 4):
            found = nnkit.knn(X, Q, k=12, metric=metric, n_jobs=n_jobs)
            oracle.assert_same([part[-10:] for part in found], expected)


@each_metric
@pytest.mark.parametrize("form", [np.asarray, packed])
def test_an_index_takes_updates_and_is_saved(metric, form, tmp_path):
    X, ids = awkward(700, 70, 0.3, 1), np.arange(700) * 3
    index = nnkit.build_index(form(X[:100]), ids=ids[:100], metric=metric, target_recall=0.9)
    index.insert(X[100:150].astype(float), ids[100:150])
    index.insert(packed(X[150:699]), ids[150:699])  # which rebuilds it
    index.upsert(form(X[699]), ids[699])
    index.delete(ids[:20])
    index.upsert(X[20:30], ids[20:30])
    order = np.r_[30:700, 20:30]
    D = definition(X[order], X[order], metric)
    distances, rows = oracle.nearest(D, 5, skip_own=True)
    index.save(path := tmp_path / "index")
    loaded = [nnkit.load_index(path, mmap=x, verify=not x) for x in (False, True)]
    for each in (index, *loaded, pickle.loads(pickle.dumps(index))):
        oracle.assert_same(each.query(k=5), (distances, ids[order][rows]))
        assert len(each.query_pairs(0.2)) == len(oracle.pairs(D, 0.2))
        each.insert(form(X[:1]), [1])
        got = each.get([[90, 1]])
        assert type(got) is type(form(X))
        got = got.unpack() if form is packed else got
        np.testing.assert_array_equal(got, X[None, [30, 0]], strict=True)


@each_distance
def test_learners_clusters_and_scores(metric):
    X, labels = families(600, 100)
    X = np.hstack([X, np.eye(600) > 0]) if metric == "yule" else X  # so no row lies within another
    D, bits, options = definition(X, X, metric), packed(X), {"metric": metric}
    given, y = {"metric": "precomputed"}, np.arange(600.0)
    for kind in (nnkit.KNeighborsRegressor, nnkit.KNeighborsClassifierCV):
        target = y if kind is nnkit.KNeighborsRegressor else y // 7 % 3
        more = {} if kind is nnkit.KNeighborsRegressor else {"cv": 3}
        model = pickle.loads(pickle.dumps(kind(**options, **more).fit(bits, target)))
        expected = kind(**given, **more).fit(D, target).predict(D[:50])
        np.testing.assert_array_equal(model.predict(X[:50]), expected)
    graph = nnkit.knn_graph(bits, 20, method="approximate", **options)
    np.testing.assert_allclose(
        nnkit.LocalOutlierFactor(**options).fit(bits, graph=graph).outlier_scores_,
        nnkit.LocalOutlierFactor(**given).fit(D).outlier_scores_,
    )
    eps = np.quantile(D[D > 0], 0.05)
    ours, theirs = nnkit.DBSCAN(eps, **options).fit(X), cluster.DBSCAN(eps, **given).fit(D)
    cores = theirs.core_sample_indices_
    np.testing.assert_array_equal(ours.core_sample_indices_, cores)
    np.testing.assert_array_equal(ours.labels_[cores], theirs.labels_[cores])
    np.testing.assert_array_equal(ours.components_, X[cores], strict=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(bits), ours.labels_)
    reach = np.maximum(D, np.maximum.outer(*[np.sort(D)[:, 4]] * 2))
    model = nnkit.HDBSCAN(**options, store_centers="both").fit(bits)
    heights = hierarchy.linkage(squareform(reach, checks=False))[:, 2]
    np.testing.assert_array_equal(model.linkage_matrix_[:, 2], heights)
    np.testing.assert_array_equal(model.predict_proba(bits[:50]), model.predict_proba(X[:50]))
    np.testing.assert_array_equal(model.exemplars_[0].unpack(), X[model.exemplar_indices_[0]])
    heights = hierarchy.linkage(squareform(D))[:, 2]
    np.testing.assert_array_equal(nnkit.linkage(bits, "single", **options)[:, 2], heights)
    parts = nnkit.cut_tree(nnkit.linkage(bits, "average", **options), n_clusters=3)
    assert metrics.adjusted_rand_score(parts, labels) > 0.95
    expected = metrics.silhouette_samples(D, labels, **given)
    np.testing.assert_allclose(nnkit.silhouette_samples(bits, labels, **options), expected)


@pytest.mark.parametrize("kind", [nnkit.UMAP, nnkit.TSNE])
def test_maps(kind):
    X, labels = families(200, 100)
    X[-30:] = X[:30]
    labels[-30:] = labels[:30]
    model = kind(metric="jaccard", init="pca", random_state=0).fit(packed(X))
    assert np.mean(labels[nnkit.knn(model.embedding_, k=3).indices] == labels[:, None]) > 0.95
    places = pickle.loads(pickle.dumps(model)).transform(X[:9])
    np.testing.assert_array_equal(places, model.embedding_[:9])


@pytest.mark.parametrize("kind", [nnkit.UMAP, nnkit.TSNE])
def test_rows_at_0_by_yule_are_not_taken_for_copies(kind):
    X = families(100, 100)[0]
    X[0] = False  # which is at 0 from every row
    places = kind(metric="yule", random_state=0).fit_transform(X)
    assert np.isfinite(places).all()
    assert len(np.unique(places, axis=0)) == len(np.unique(X, axis=0))


def test_medoids_are_rows_as_they_were_given():
    X, labels = families(150, 100)
    for rows in (X, packed(X)):
        model = nnkit.KMedoids(3, metric="jaccard", random_state=0).fit(rows)
        assert type(model.cluster_centers_) is type(rows)
        assert metrics.adjusted_rand_score(model.predict(X), labels) == 1
        D = definition(X, X[model.medoid_indices_], "jaccard")
        np.testing.assert_array_equal(model.transform(packed(X)), D)


def test_scikit_learn_splits_bits():
    X, labels = families(90, 100)
    model = nnkit.KNeighborsClassifier(metric="tanimoto")
    assert model_selection.cross_val_score(model, packed(X), labels).min() > 0.9


def test_every_container_gives_the_same_answer():
    X = awkward(40, 21, 0.4, 1)
    frame, D = pd.DataFrame(X), definition(X, X, "dice")
    forms = [X.tolist(), np.asfortranarray(X), X.astype(np.uint8), X.astype(">f8"), frame]
    forms += [frame.astype({0: int}), frame.astype("boolean"), (X * np.uint8(7)).view(bool)]
    for form in forms:
        np.testing.assert_array_equal(nnkit.pairwise_distances(form, X, metric="dice"), D)
        np.testing.assert_array_equal(nnkit.pairwise_distances(X, form, metric="dice"), D)
    with pytest.raises(ValueError, match="same order"):
        nnkit.knn(frame, frame[frame.columns[::-1]], k=1, metric="dice")


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_one_row_of_bits_is_answered_as_a_batch_is(metric):
    bits = nnkit.Bits(np.packbits(awkward(90, 70, 0.4, 1), axis=1), 70)
    index = nnkit.BruteForce(bits, ids=np.arange(90)[::-1] + 5, metric=metric)
    index.delete([7, 94])
    distances, ids = index.query(bits[:2], 6)
    for rows in (0, slice(1)):
        found = index.query(bits[rows], 6)
        np.testing.assert_array_equal(found.distances, distances[rows], strict=True)
        np.testing.assert_array_equal(found.indices, ids[rows], strict=True)
    for row, k, message in ((bits[0], 89, "k"), (nnkit.Bits(bits[0].packed), 1, "72 bits")):
        with pytest.raises(ValueError, match=message):
            index.query(row, k)


def test_other_numbers_are_ones_with_a_warning():
    counts = np.random.default_rng(0).poisson(0.5, (30, 20))
    D = definition(counts > 0, counts > 0, "jaccard")
    for X, Y in ((counts, counts > 0), (counts > 0, counts)):
        with pytest.warns(UserWarning, match="other than 0 and 1"):
            np.testing.assert_array_equal(nnkit.pairwise_distances(X, Y, metric="jaccard"), D)


def test_hamming_takes_any_values_on_either_side():
    rng = np.random.default_rng(0)
    flags, codes = rng.integers(2, size=(600, 70)), rng.integers(3, size=(600, 70)) * 1.0
    codes[:, 0] += 1e-12
    narrow = codes.astype(np.uint8)
    mixed = [(narrow, narrow[::-1]), (narrow, codes), (codes, narrow)]
    for X, Q in ((flags, codes), (codes, flags), (codes, codes), *mixed):
        D = cdist(Q[:20], X, "hamming")
        np.testing.assert_array_equal(nnkit.pairwise_distances(Q[:20], X, metric="hamming"), D)
        model = nnkit.NearestNeighbors(metric="hamming").fit(X)
        oracle.assert_same(model.kneighbors(Q[:20]), oracle.nearest(D, 5))
        index, both = nnkit.BruteForce(X, metric="hamming"), np.vstack([X, Q[20:40]])
        index.insert(Q[20:40])
        oracle.assert_same(
            index.query(Q[:40], 5), oracle.nearest(cdist(Q[:40], both, "hamming"), 5)
        )
        np.testing.assert_array_equal(index.get(index.ids), both)
    with pytest.raises(ValueError, match="holds Bits"):
        nnkit.BruteForce(packed(flags), metric="hamming").insert(codes)


def test_bits_are_not_unpacked_and_an_index_owns_them():
    octets = np.random.default_rng(0).integers(256, size=(4000, 256), dtype=np.uint8)
    first = Bits(octets[0].tobytes())
    nnkit.knn(Bits(octets[:9]), k=1, metric="jaccard")
    tracemalloc.start()
    index = nnkit.BruteForce(Bits(octets), metric="jaccard")
    index.query(Bits(octets[:50]), 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * octets.nbytes
    octets[0] = 0
    assert index.query(first).distances[0] == 0


def test_bits_beyond_n_bits_are_ignored():
    octets = np.full((2, 16), 255, np.uint8)
    np.testing.assert_array_equal(Bits(octets, 11).packed, [[255, 224]] * 2)
    D = nnkit.pairwise_distances(Bits(octets, 11), np.eye(1, 11), metric="hamming")
    np.testing.assert_array_equal(D, [[10 / 11]] * 2)
    assert (octets == 255).all()


BYTES = np.ones((9, 8), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bits(BYTES, 65), "only 64 bits"),
        (lambda: Bits(BYTES, 0), "n_bits"),
        (lambda: Bits([[1, 2], [3]]), "unequal lengths"),
        (lambda: Bits([[256]]), "from 0 to 255"),
        (lambda: Bits(BYTES.astype(np.uint64)), "view"),
        (lambda: Bits(BYTES > 0), "need no Bits"),
        (lambda: Bits(BYTES[:, :0]), "must have shape"),
        (lambda: nnkit.knn(Bits(BYTES), Bits(BYTES, 63), k=1, metric="dice"), "63 bits in a row"),
        (lambda: nnkit.knn(Bits(BYTES), BYTES, k=1, metric="dice"), "wrapped in Bits"),
        (lambda: nnkit.knn(Bits(BYTES), k=1), "metric='hamming'"),
        (lambda: nnkit.PCA().fit(Bits(BYTES)), "unpack"),
        (lambda: nnkit.knn([[0, 1], [1, np.nan]], k=1, metric="dice"), "NaN at row 1"),
        (lambda: nnkit.KDTree(Bits(BYTES), metric="hamming"), "Use BruteForce"),
        (lambda: nnkit.IVFIndex(Bits(BYTES), metric="hamming"), "build_index"),
        (lambda: nnkit.DBSCAN(metric="russellrao").fit(Bits(BYTES)), "Use metric='jaccard'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
