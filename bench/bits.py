"""Packed bits. Inputs are bytes X and Q, a metric, and k or a radius in bits."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench import datasets
from bench.judges import TOLERANCE, sample_rows
from bench.workload import CORES, Contender, Run, Workload

Search = Callable[[np.ndarray], np.ndarray]

N_CODES, N_FINGERPRINT_BITS, K = 250_000, 2048, 10


def _signs() -> np.ndarray:
    """Return the signs of the glosses' embeddings, and of enough sums of two."""
    X, n = datasets.glosses(), N_CODES + 5000
    signs = np.vstack([X > 0, X[: n - len(X)] + X[len(X) - n :] > 0])
    return np.random.default_rng(0).permutation(np.packbits(signs, axis=1))


def _fingerprints() -> np.ndarray:
    """Return the glosses' hashed trigrams: like a molecule's fragments, a few dozen to a row."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(analyzer="char", ngram_range=(3, 3), n_features=N_FINGERPRINT_BITS)
    hasher.set_params(alternate_sign=False)
    X = hasher.transform(datasets.gloss_texts()).astype(bool)
    return np.random.default_rng(0).permutation(np.packbits(X.toarray(), axis=1))


def _inputs(metric: str, m: int, size: int = K, n: int | None = None) -> Callable:
    name, make = ("signs", _signs) if metric == "hamming" else ("fingerprints", _fingerprints)

    def inputs(rng: np.random.Generator) -> tuple:
        rows = datasets.kept(f"gloss_{name}", make)
        return rows[5000:][:n], rows[:m], metric, size

    return inputs


def _nnkit(X: np.ndarray, metric: str, k: int) -> Iterator[Search]:
    import nnkit

    index = nnkit.BruteForce(nnkit.Bits(X), metric=metric)
    yield lambda Q: index.query(nnkit.Bits(Q), k).indices


def _faiss_index(X: np.ndarray, use_heap: bool = True) -> Any:
    import faiss

    index = faiss.IndexBinaryFlat(8 * X.shape[1])
    index.use_heap = use_heap
    index.add(X)
    return index


def _faiss(X: np.ndarray, metric: str, k: int) -> Iterator[Search]:
    for use_heap in (True, False):
        index = _faiss_index(X, use_heap)
        yield lambda Q, index=index: index.search(Q, k)[1]


def _usearch(X: np.ndarray, metric: str, k: int) -> Iterator[Search]:
    from usearch.index import MetricKind, search

    kind = MetricKind.Hamming if metric == "hamming" else MetricKind.Tanimoto

    def in_batches(Q: np.ndarray, size: int, threads: int) -> np.ndarray:
        parts = (Q[first : first + size] for first in range(0, len(Q), size))
        found = (search(X, x, k, kind, exact=True, threads=threads, dtype="b1") for x in parts)
        return np.vstack([matches.keys for matches in found])

    # It holds every distance of a batch.
    for size in (8, 64):
        yield partial(in_batches, size=size, threads=CORES)


def _at_once(search: Search, Q: np.ndarray) -> np.ndarray:
    return search(Q)


def _one_by_one(search: Search, Q: np.ndarray) -> np.ndarray:
    return np.vstack([search(row) for row in Q[:, None]])


def _searching(ask: Callable, *libraries: Callable) -> dict[str, Contender]:
    def contender(build: Callable, X: np.ndarray, Q: np.ndarray, *how: Any) -> Iterator[Run]:
        return (partial(ask, search, Q) for search in build(X, *how))

    return {build.__name__[1:]: partial(contender, build) for build in libraries}


def _nnkit_within(X: np.ndarray, Q: np.ndarray, metric: str, r: int) -> Iterator[Run]:
    import nnkit

    index, bits = nnkit.BruteForce(nnkit.Bits(X), metric=metric), nnkit.Bits(Q)
    yield lambda: index.query_radius(bits, r / bits.n_bits).offsets


def _faiss_within(X: np.ndarray, Q: np.ndarray, metric: str, r: int) -> Iterator[Run]:
    index = _faiss_index(X)
    yield lambda: index.range_search(Q, r + 1)[0]  # it leaves out the boundary


def _nnkit_matrix(X: np.ndarray, Q: np.ndarray, metric: str, _: int) -> Iterator[Run]:
    import nnkit

    yield partial(nnkit.pairwise_distances, nnkit.Bits(Q), nnkit.Bits(X), metric=metric)


def _scipy_matrix(X: np.ndarray, Q: np.ndarray, metric: str, _: int) -> Iterator[Run]:
    from scipy.spatial.distance import cdist

    yield partial(cdist, *(np.unpackbits(x, axis=1).view(bool) for x in (Q, X)), metric)


def _numkong_matrix(X: np.ndarray, Q: np.ndarray, metric: str, _: int) -> Iterator[Run]:
    import numkong

    for kind in ("float32", "float64"):
        yield partial(numkong.cdist, Q, X, metric, dtype="uint1", out_dtype=kind, threads=CORES)


def _sample(X: np.ndarray, Q: np.ndarray, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Return some queries' numbers and their distances, with Hamming's in bits."""
    rows, X, Q = sample_rows(len(Q), 20), X.view(np.uint64), Q.view(np.uint64)
    D = np.array([np.bitwise_count(q ^ X).sum(axis=1) for q in Q[rows]], np.float64)
    if metric == "jaccard":
        D /= np.maximum([np.bitwise_count(q | X).sum(axis=1) for q in Q[rows]], 1)
    return rows, D


def _judge_nearest(X: np.ndarray, Q: np.ndarray, metric: str, k: int) -> Callable:
    rows, D = _sample(X, Q, metric)
    true = np.sort(D)[:, :k]

    def score(ids: np.ndarray) -> float:
        found = np.sort(np.take_along_axis(D, ids[rows].astype(np.int64), axis=1))
        return float(np.isclose(found, true, TOLERANCE).all(axis=1).mean())

    return score


def _judge_within(X: np.ndarray, Q: np.ndarray, metric: str, r: int) -> Callable:
    rows, D = _sample(X, Q, metric)
    return lambda offsets: float(np.mean(np.diff(offsets)[rows] == (r >= D).sum(axis=1)))


def _judge_matrix(X: np.ndarray, Q: np.ndarray, metric: str, _: int) -> Callable:
    rows, D = _sample(X, Q, metric)
    return lambda found: max(
        float(np.allclose(np.asarray(found)[rows] * unit, D, TOLERANCE))
        for unit in (1, 8 * X.shape[1])
    )


def _as_array(matrix: Any, *_: Any) -> np.ndarray:
    return np.asarray(matrix)


_MATRIX = {"nnkit": _nnkit_matrix, "SciPy": _scipy_matrix, "numkong": _numkong_matrix}

# fmt: off
WORKLOADS = [
    Workload("bits_hamming", "250,000 codes of 384 bits; 5,000 Hamming queries, k 10", 3,
             _inputs("hamming", 5000), _searching(_at_once, _nnkit, _faiss, _usearch),
             _judge_nearest),
    Workload("bits_hamming_single", "the same; 200 queries one at a time", 1,
             _inputs("hamming", 200), _searching(_one_by_one, _nnkit, _faiss, _usearch),
             _judge_nearest),
    Workload("bits_radius", "the same; 2,000 queries within 120 bits", 2,
             _inputs("hamming", 2000, 120), {"nnkit": _nnkit_within, "faiss": _faiss_within},
             _judge_within),
    Workload("bits_pairwise", "the same; a 3,000 x 3,000 matrix", 2,
             _inputs("hamming", 3000, n=3000), _MATRIX, _judge_matrix, answer=_as_array),
    Workload("bits_tanimoto", "176,527 fingerprints of 2,048 bits; 1,000 Tanimoto queries, k 10", 3,
             _inputs("jaccard", 1000), _searching(_at_once, _nnkit, _usearch), _judge_nearest),
    Workload("bits_tanimoto_single", "the same; 100 queries one at a time", 1,
             _inputs("jaccard", 100), _searching(_one_by_one, _nnkit, _usearch), _judge_nearest),
    Workload("bits_tanimoto_pairwise", "the same; a 2,000 x 2,000 matrix", 2,
             _inputs("jaccard", 2000, n=2000), _MATRIX, _judge_matrix, answer=_as_array),
]
# fmt: on
