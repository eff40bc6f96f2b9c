"""Import time, peak memory, and growth at ten times the rows: ``python -m bench.limits``.

Each figure comes from a fresh process. Memory is read from Linux's /proc. A method that builds
a graph is allowed that too, which the printed limit leaves out.
"""

import subprocess
import sys

IMPORT = """
import time, numpy
start = time.perf_counter()
import nnkit
nnkit.knn(numpy.eye(3), k=1)
print(time.perf_counter() - start)
"""
MEASURE = """
import re, time, numpy as np, nnkit
def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3
def run(X):
    return {call}
X = np.random.default_rng(0).standard_normal(({n}, {d}), np.float32)
run(X[:1000])
before, start = megabytes("VmRSS"), time.perf_counter()
result = run(X)
seconds = time.perf_counter() - start
output = sum(part.nbytes for part in result) if isinstance(result, tuple) else 0
print(seconds, megabytes("VmHWM") - before - output / 1e6)
"""

# The call, its rows and columns, and the copies of the data that it may hold.
CASES = [
    ("nnkit.knn(X, k=10)", 300_000, 3, 2),
    ("nnkit.knn(X, X[:1000], k=10)", 100_000, 128, 2),
    ("nnkit.BruteForce(X).query(X[:1000], 10)", 100_000, 128, 2),
    ("nnkit.BruteForce(X, metric='cosine').query(X[:1000], 10)", 100_000, 128, 2),
    ("nnkit.BruteForce(X, metric='correlation').query(X[:1000], 10)", 100_000, 128, 2),
    ("nnkit.knn(X, X[:1000], k=10, metric='seuclidean')", 100_000, 128, 2),
    ("nnkit.knn(X, X[:1000], k=10, metric='mahalanobis')", 100_000, 128, 2),
    ("nnkit.knn(X, k=10)", 20_000, 64, 2),
    ("nnkit.IsolationForest().fit(X)", 300_000, 10, 2),
    ("nnkit.KMeans(50, max_iter=20, tol=0).fit(X)", 100_000, 32, 2),
    ("nnkit.DBSCAN(0.1).fit(X)", 200_000, 3, 2),
    ("nnkit.HDBSCAN().fit(X)", 200_000, 3, 2),
    ("nnkit.AgglomerativeClustering().fit(X)", 200_000, 3, 2),
    ("nnkit.LSHIndex(X).query(X[:1000], 10)", 60_000, 32, 2),
    ("nnkit.KNeighborsClassifier().fit(X, X[:, 0] > 0).predict(X)", 200_000, 3, 2),
    ("nnkit.LocalOutlierFactor().fit(X)", 100_000, 3, 2),
    ("nnkit.silhouette_score(X, X[:, 0] > 0)", 10_000, 50, 2),
    ("nnkit.SpectralClustering().fit(X)", 30_000, 3, 2),
    ("nnkit.PCA(10).fit(X)", 60_000, 784, 2),
    ("nnkit.FastICA(max_iter=20).fit(X)", 60_000, 50, 2),
    ("nnkit.NMF(10, max_iter=20, tol=0).fit(np.abs(X, out=X))", 10_000, 784, 2),
    ("nnkit.UMAP().fit(X)", 30_000, 5, 2),
    ("nnkit.TSNE().fit(X)", 10_000, 5, 2),
]


def _run(code: str) -> list[float]:
    result = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, check=True)
    return [float(word) for word in result.stdout.split()]


def main() -> None:
    """Print each figure beside its limit."""
    print(f"Import and first search: {1000 * min(_run(IMPORT)[0] for _ in range(5)):.0f} ms")
    for call, n, d, copies in CASES:
        small, _ = _run(MEASURE.format(call=call, n=n, d=d))
        large, extra = _run(MEASURE.format(call=call, n=10 * n, d=d))
        limit = 10 * n * (4 * d * copies + 200) / 1e6 + 64
        print(
            f"{call}, {10 * n:,} x {d}: {large:.2f} s, {large / small:.0f} times a tenth of the "
            f"rows; {extra:.0f} MB extra, of {limit:.0f} allowed",
            flush=True,
        )


if __name__ == "__main__":
    main()
