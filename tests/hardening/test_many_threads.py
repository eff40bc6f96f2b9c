"""On 64 threads every method gives the bits that it gives on one, within the budget for memory."""

import json
import sys

import pytest
from process import SANITIZED, run_python

from nnkit._core.runtime.team import OPENMP, Team

pytestmark = [
    pytest.mark.skipif(
        sys.platform != "linux" or SANITIZED, reason="needs Linux's accounts of memory"
    ),
    pytest.mark.skipif(not OPENMP, reason="a build without OpenMP has one thread"),
]

# Each call, its table's rows and columns, and the neighbours of a row in any graph that it builds.
# `jobs` is the count of threads, as keywords. `seeded` has a seed too.
CALLS = [
    ("knn(X, k=8, **jobs)", 100_000, 3, 0),
    ("knn(X, k=8, **jobs)", 8000, 48, 0),
    ("knn(X, X[:2000], k=8, **jobs)", 8000, 300, 0),
    ("knn(X, X[:500], k=8, metric='manhattan', **jobs)", 8000, 48, 0),
    ("knn(X > 0, X[:2000] > 0, k=8, metric='hamming', **jobs)", 8000, 256, 0),
    ("knn(S, S[:2000], k=8, metric='cosine', **jobs)", 8000, 300, 0),
    ("parts(KDTree(X, **jobs).query_radius(X, 0.05))", 100_000, 3, 0),
    ("KDTree(X, **jobs).query_pairs(0.05)", 100_000, 3, 0),
    ("parts(BruteForce(X, **jobs).query_radius(X, 3))", 8000, 48, 0),
    ("updated(KDTree(X, **jobs), X).query(X[::9], 3)", 100_000, 3, 0),
    ("IVFIndex(X, **seeded).query(X[:4000], 8)", 20_000, 48, 0),
    ("LSHIndex(X, **seeded).query(X[:2000], 8)", 20_000, 48, 0),
    ("knn_graph(X, 8, method='approximate', **seeded).distances", 20_000, 48, 8),
    ("pairwise_distances(X, **jobs)", 1500, 48, 0),
    ("silhouette_samples(X, np.arange(len(X)) % 5, **jobs)", 4000, 48, 0),
    ("KMeans(50, max_iter=5, **seeded).fit(X).cluster_centers_", 100_000, 3, 0),
    ("KMeans(200, max_iter=5, **seeded).fit(X).cluster_centers_", 8000, 300, 0),
    ("KMeans(20, max_iter=3, **seeded).fit(S).cluster_centers_", 8000, 300, 0),
    ("KMeans(8, metric='manhattan', max_iter=3, **seeded).fit(X).labels_", 200_000, 8, 0),
    ("MiniBatchKMeans(50, max_iter=1, **seeded).fit(X).cluster_centers_", 8000, 300, 0),
    ("KMedoids(10, **seeded).fit(X).labels_", 2000, 48, 0),
    ("KMedoids(3, **seeded).fit(X).labels_", 8000, 48, 0),
    ("DBSCAN(0.1, **jobs).fit(X).labels_", 100_000, 3, 0),
    ("DBSCAN(3, **jobs).fit(X).labels_", 8000, 48, 0),
    ("HDBSCAN(**jobs).fit(X).probabilities_", 50_000, 3, 0),
    ("HDBSCAN(**jobs).fit(X).probabilities_", 5000, 48, 0),
    ("linkage(X, 'ward', **jobs)", 50_000, 3, 0),
    ("linkage(X, 'ward', **jobs)", 5000, 48, 0),
    ("linkage(X, 'average', **jobs)", 1500, 48, 0),
    ("SpectralClustering(4, **seeded).fit(X).labels_", 10_000, 3, 10),
    ("LocalOutlierFactor(**jobs).fit(X).negative_outlier_factor_", 50_000, 3, 20),
    ("IsolationForest(**seeded).fit(X).score_samples(X)", 30_000, 8, 0),
    ("KNNImputer(**jobs).fit_transform(np.where(X > 2, np.nan, X))", 4000, 8, 0),
    ("PCA(5, **seeded).fit_transform(X)", 20_000, 300, 0),
    ("TruncatedSVD(5, **seeded).fit_transform(S)", 20_000, 300, 0),
    ("FastICA(max_iter=5, **seeded).fit_transform(X)", 20_000, 48, 0),
    ("NMF(8, max_iter=5, **seeded).fit_transform(np.abs(X))", 8000, 300, 0),
    ("TSNE(perplexity=5, max_iter=250, **seeded).fit_transform(X)", 3000, 8, 15),
    ("UMAP(n_epochs=20, **seeded).fit_transform(X)", 10_000, 8, 15),
]
MEASURE = r"""
    import ctypes, json, re, warnings, numpy as np, scipy.sparse
    from pathlib import Path
    from nnkit import *
    from oracle import parts
    warnings.simplefilter("ignore")

    def n_bytes(name):
        return 1024 * int(re.search(name + r":\s*(\d+)", Path("/proc/self/status").read_text())[1])

    def updated(index, X):
        index.delete(np.arange(0, len(X), 5))
        index.insert(X[::4] / 2)
        return index

    def answer(call, n_jobs):
        jobs = dict(n_jobs=n_jobs)
        result = eval(call, globals() | dict(jobs=jobs, seeded=dict(jobs, random_state=0)))
        return result if isinstance(result, tuple) else (result,)

    rng, report = np.random.default_rng(0), []
    for call, n, d, _ in {calls}:
        X = rng.normal(size=(n, min(d, 10))) @ rng.normal(size=(min(d, 10), d)) / 3
        X = (X + 0.02 * rng.normal(size=X.shape)).astype(np.float32)
        S = scipy.sparse.csr_array(X * (X > 1.5))
        alone = answer(call, 1)
        ctypes.CDLL(None).malloc_trim(0)  # or what earlier calls freed would be used unseen
        Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
        before, shared = n_bytes("VmRSS"), answer(call, 64)
        extra = n_bytes("VmHWM") - before - sum(part.nbytes for part in shared)
        report.append((all(a.tobytes() == b.tobytes() for a, b in zip(alone, shared)), extra))
        del alone, shared
    print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def report():
    # Freed memory goes back to the system. New memory is poisoned, so idle threads' counts too.
    options = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_PERTURB_": "66"}
    rows = json.loads(run_python(MEASURE.format(calls=CALLS), **options).stdout)
    return dict(zip(CALLS, rows, strict=True))


@pytest.mark.parametrize("case", CALLS, ids=lambda case: f"{case[0]} on {case[1]} x {case[2]}")
def test_64_threads_give_the_same_bits_within_the_budget(report, case):
    (_, n, d, k), (is_same, extra_bytes) = case, report[case]
    assert is_same
    assert extra_bytes <= n * (2 * 4 * d + 200 + 16 * k) + 64e6


def test_64_threads_can_be_had_on_any_machine():
    assert Team(64).size() == 64
