"""`nnkit.distributed` on real worker processes, against the local classes."""

import os
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from mortal import Die
from numpy.testing import assert_allclose, assert_array_equal
from process import run_python
from samples import curved_sheet
from sklearn.exceptions import ConvergenceWarning

import nnkit
from nnkit.distributed import PCA, KMeans, ShardedIndex

rng = np.random.default_rng(0)
CENTRES = 30 * rng.normal(size=(7, 5))
X = np.round(CENTRES[rng.integers(7, size=2000)] + 3 * rng.normal(size=(2000, 5))) + 1e6
Q = X[::40] + 0.5
# Uneven, tiny and empty blocks, more than one task can combine, and split columns.
CHUNKS = ((0, 700, 1, 0, 2, 297, 100, 100, 100, 100, 100, 500, 0), (2, 3))


@pytest.fixture(scope="module", autouse=True)
def client():
    # Dask's own limits on threads are lifted, so that it is nnkit's that the tests see.
    threads = {"env": {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}}
    # Even without a dashboard Dask takes port 8787, which the manual's example may be using.
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {**threads, **addresses, "silence_logs": 50}
    with (
        # By default, a killed worker that takes 15 s to restart is closed for good.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10 minutes"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def chunked(array=X):
    return da.from_array(array, CHUNKS)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "inner_product"])
def test_search_gives_the_local_bits(metric):
    index = ShardedIndex(chunked(), metric=metric)
    assert len(index) == len(X)
    for queries, k in [(Q, 10), (Q[0], 1), (Q[:3], len(X)), (Q[:0], 2)]:
        assert_array_equal(index.query(queries, k), nnkit.knn(X, queries, k=k, metric=metric))


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_approximate_search_holds_its_recall(metric):
    queries, rows = np.split(curved_sheet(24_500, 32), [400])
    blocks = da.from_array(rows, ((12_000, 0, 100, 12_000), 32))
    options = {"metric": metric, "target_recall": 0.9, "random_state": 0}
    index = ShardedIndex(blocks, **options)
    for asked in (queries, None):
        true = nnkit.knn(rows, asked, k=5, metric=metric).distances
        assert 0.9 <= (index.query(asked, 5).distances <= true[:, -1:]).mean() < 1
    assert_array_equal(ShardedIndex(blocks, **options).query(queries), index.query(queries))
    with pytest.raises(ValueError, match="target_recall"):
        ShardedIndex(blocks, target_recall=0)


def test_a_search_of_the_rows_themselves_in_batches(monkeypatch):
    monkeypatch.setattr("nnkit.distributed._index._BATCH_BYTES", 30_000)
    index, local = ShardedIndex(da.from_array(X, ((1, 1200, 799), 5))), nnkit.BruteForce(X)
    for queries in (None, X):
        limits = {"k": 4, "max_distance": 3}
        assert_array_equal(index.query(queries, **limits), local.query(queries, **limits))


def test_blocks_of_unknown_size():
    rows = chunked()[chunked()[:, 0] > 1e6]
    assert_array_equal(ShardedIndex(rows).query(Q, 3), nnkit.knn(X[X[:, 0] > 1e6], Q, k=3))


@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine", "max_iter": 4}, {"tol": 0, "label_tol": 0.05}]
)
def test_kmeans_from_a_given_start_is_the_local_run(options):
    start, weights = np.vstack([X[:4], -X[:1]]), np.arange(len(X)) % 4
    local = nnkit.KMeans(5, init=start, **options).fit(X, sample_weight=weights)
    model = KMeans(5, init=start, **options).fit(chunked(), sample_weight=da.asarray(weights))
    assert isinstance(model.labels_, da.Array)
    assert_array_equal(model.labels_, local.labels_)
    assert_allclose(model.cluster_centers_, local.cluster_centers_, 1e-15)
    assert model.inertia_ == pytest.approx(local.inertia_)
    assert model.score(chunked(), sample_weight=weights) == pytest.approx(-local.inertia_)
    assert_array_equal(model.predict(chunked()).compute(), local.labels_)
    assert_allclose(model.transform(chunked()).compute(), local.transform(X), 1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(Q), local.predict(Q))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_seeded_start_does_not_depend_on_the_blocks(init):
    model = KMeans(7, init=init, n_init=1, max_iter=3, random_state=0)
    fits = [model.fit(rows).cluster_centers_ for rows in (chunked(), da.from_array(X))]
    assert_array_equal(*fits)
    if init == "k-means++":
        assert nnkit.knn(fits[0] - 1e6, CENTRES, k=1).distances.max() < 1


def test_fewer_distinct_rows_than_clusters():
    with pytest.warns(ConvergenceWarning, match="Only 2 distinct"):
        model = KMeans(4).fit(da.from_array(np.eye(2)[np.arange(50) % 2], 20))
    assert model.inertia_ == 0


@pytest.mark.parametrize(("n", "last"), [(2000, 1), (2000, 1e-8), (4, 1)])
def test_pca(n, last):
    rows = (X[:n] - 1e6) * np.geomspace(1, last, 5) + 50
    blocks = chunked(rows) if n == len(X) else da.from_array(rows, 3)
    model, local = (kind(min(n - 1, 5), whiten=True) for kind in (PCA, nnkit.PCA))
    reduced, expected = model.fit_transform(blocks), local.fit_transform(rows)
    assert_allclose(model.explained_variance_, local.explained_variance_, 1e-6)
    assert_allclose(reduced.compute(), expected, atol=1e-5)
    assert_allclose(model.inverse_transform(reduced).compute(), rows)


def test_bad_input():
    rows = X.copy()
    rows[1234, 3] = np.inf
    for call, message in [
        (lambda: ShardedIndex(chunked(rows)), "infinite value at row 1234, column 3"),
        (lambda: ShardedIndex(da.ones(4)), "must be 2-D"),
        (lambda: ShardedIndex(da.ones((4, 2)) * 91, metric="geo_km"), "latitude 91"),
        (lambda: ShardedIndex(da.ones((0, 2))).query([0, 0]), "only 0 points"),
        (lambda: ShardedIndex(da.ones((3, 2))).query([0]), "Q has 1 columns"),
        (lambda: KMeans(metric="l1").fit(chunked()), "medians"),
        (lambda: KMeans().fit(da.ones((9, 2)), sample_weight=-da.ones(9)), "sample_weight"),
        (lambda: KMeans(9).fit(da.ones((3, 2))), "n_samples=3"),
        (lambda: PCA().fit(X).transform(da.ones((3, 2))), "X has 2 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_tasks_use_one_thread_and_rows_stay_on_the_workers(client):
    def threads(block):
        from threadpoolctl import threadpool_info

        pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
        return max(block.team.size(), *pools)

    assert KMeans()._split(chunked()).reduce(threads, max) == 1

    rows, received = da.random.default_rng(0).random((200_000, 8), chunks=(50_000, 8)), []
    gather = client.gather
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            client, "gather", lambda *a, **k: received.append(gather(*a, **k)) or received[-1]
        )
        KMeans(5, max_iter=2).fit(rows), PCA(2).fit(rows), ShardedIndex(rows).query(Q[:, [0] * 8])
    assert 0 < len(pickle.dumps(received)) < rows.nbytes / 100


def test_what_a_closed_client_held_gives_a_clear_error(client):
    rows = da.from_array(X, (700, 5))
    with Client(client.scheduler.address):
        model, index = KMeans(3, init=X[:3], max_iter=2).fit(rows), ShardedIndex(rows)
        labels = model.labels_.compute()
    for use in (lambda: model.labels_, lambda: index.query(Q)):
        with pytest.raises(RuntimeError, match="client that has closed"):
            use()
    assert_array_equal(model.predict(rows).compute(), labels)


@pytest.mark.parametrize("job", ["kmeans", "search"])
def test_a_worker_is_killed_in_the_middle(client, job):
    index = ShardedIndex(chunked())
    victim = max(client.run(os.getpid).values())  # the newest has the least to import again
    client.register_plugin(Die(victim, 2 if job == "search" else 40), name="die")
    if job == "search":
        assert_array_equal(index.query(Q, 5), nnkit.knn(X, Q, k=5))
    else:
        model, local = (kind(7, init=X[:7], tol=0) for kind in (KMeans, nnkit.KMeans))
        assert_array_equal(model.fit(chunked()).labels_, local.fit(X).labels_)
    client.wait_for_workers(2, timeout=300)
    client.unregister_worker_plugin("die")
    assert victim not in client.run(os.getpid).values()


def test_the_missing_extra_is_named():
    result = run_python(
        "import sys; sys.modules['dask'] = None; import nnkit.distributed", check=False
    )
    assert "install nnkit's 'dask' extra" in result.stderr
