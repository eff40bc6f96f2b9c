"""How each peer's approximate index is built, stored and searched.

Each imports its library when called, so that a process holds only its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.vectors import K
from bench.workload import CORES

Search = Callable[[np.ndarray], np.ndarray]
"""Takes a matrix of queries, and returns the ids of each one's K neighbours."""


class Peer(ABC):
    """An index whose recall grows with one knob, its effort."""

    # How many candidates to rank exactly, for a peer with that second knob.
    shortlists: tuple[int | None, ...] = (None,)

    @abstractmethod
    def designs(self, name: str) -> list[tuple]:
        """Return the build settings worth trying on a set."""

    @abstractmethod
    def build(self, X: np.ndarray, unit_rows: bool, *design: Any) -> Any:
        """Return an index of X, built on all cores."""

    def save(self, index: Any, path: str) -> None:
        index.save(path)

    @abstractmethod
    def load(self, path: str, n_features: int, unit_rows: bool) -> Any:
        """Return a saved index."""

    @abstractmethod
    def searcher(self, index: Any, effort: int, shortlist: int | None, n_threads: int) -> Search:
        """Set the knobs, and return a search that holds until they are next set."""


class SymphonyQG(Peer):
    """A graph with quantised neighbours. A design is the degree and `ef_construction`."""

    def designs(self, name: str) -> list[tuple]:
        return [(32, 200)]

    def build(self, X: np.ndarray, unit_rows: bool, degree: int, breadth: int) -> Any:
        from rabitqlib import SymqgIndex

        index = SymqgIndex(X.shape[1], max_degree=degree, ef_construction=breadth, seed=0)
        index.add(X, num_threads=CORES)
        return index

    def load(self, path: str, n_features: int, unit_rows: bool) -> Any:
        from rabitqlib import SymqgIndex

        return SymqgIndex.load(path)

    def searcher(self, index: Any, effort: int, shortlist: None, n_threads: int) -> Search:
        return lambda Q: index.search(Q, K, effort, num_threads=n_threads)[0]


class LoRANN(Peer):
    """Cells scored by low-rank regression. A design is the cells, dimensions and bits."""

    shortlists = (20, 30, 50, 80, 130, 200, 320, 500, 800, 1300)

    def designs(self, name: str) -> list[tuple]:
        return {
            "glosses": [(1024, 128, 8), (1024, 256, 4)],
            "sift": [(1024, 128, 4), (2048, 128, 8)],
            "fashion": [(256, 128, 8), (512, 128, 4)],
        }[name]

    def build(self, X: np.ndarray, unit_rows: bool, n_cells: int, n_dims: int, n_bits: int) -> Any:
        import lorann

        distance = lorann.IP if unit_rows else lorann.L2
        index = lorann.LorannIndex(X, n_cells, n_dims, n_bits, distance=distance)
        index.build(n_threads=CORES)
        return index

    def load(self, path: str, n_features: int, unit_rows: bool) -> Any:
        import lorann

        return lorann.LorannIndex.load(path)

    def searcher(self, index: Any, effort: int, shortlist: int, n_threads: int) -> Search:
        effort = min(effort, index.n_clusters)
        return lambda Q: index.search(Q, K, effort, shortlist, n_threads=n_threads)


class Faiss(Peer):
    """IVF-PQ fast-scan, refined. A design is the parts of a factory string."""

    shortlists = (15, 20, 30, 50, 80, 130, 200, 320, 500)
    # Within the 30 to 256 that faiss's guidelines advise.
    TRAINING_ROWS_PER_CELL = 64

    def designs(self, name: str) -> list[tuple]:
        return {
            "glosses": [("IVF1024", "PQ192x4fs"), ("IVF1024", "PQ96x4fs")],
            "sift": [("IVF2048", "PQ64x4fs"), ("IVF2048", "PQ64x4fsr")],
            "fashion": [("PCAR128", "IVF256", "PQ64x4fs"), ("IVF256", "PQ196x4fs")],
        }[name]

    def build(self, X: np.ndarray, unit_rows: bool, *parts: str) -> Any:
        import faiss

        faiss.omp_set_num_threads(CORES)
        index = faiss.index_factory(X.shape[1], ",".join([*parts, "RFlat"]))
        index.train(X[: self.TRAINING_ROWS_PER_CELL * faiss.extract_index_ivf(index).nlist])
        index.add(X)
        return index

    def save(self, index: Any, path: str) -> None:
        import faiss

        faiss.write_index(index, path)

    def load(self, path: str, n_features: int, unit_rows: bool) -> Any:
        import faiss

        return faiss.read_index(path)

    def searcher(self, index: Any, effort: int, shortlist: int, n_threads: int) -> Search:
        import faiss

        faiss.omp_set_num_threads(n_threads)
        faiss.extract_index_ivf(index).nprobe = effort
        index.k_factor = shortlist / K
        return lambda Q: index.search(Q, K)[1]


class Hnswlib(Peer):
    """A layered graph. A design is `M` and `ef_construction`."""

    def designs(self, name: str) -> list[tuple]:
        return [(16, 200)]

    def _empty(self, n_features: int, unit_rows: bool) -> Any:
        import hnswlib

        return hnswlib.Index("ip" if unit_rows else "l2", n_features)

    def build(self, X: np.ndarray, unit_rows: bool, degree: int, breadth: int) -> Any:
        index = self._empty(X.shape[1], unit_rows)
        index.init_index(len(X), M=degree, ef_construction=breadth)
        index.add_items(X, num_threads=CORES)
        return index

    def save(self, index: Any, path: str) -> None:
        index.save_index(path)

    def load(self, path: str, n_features: int, unit_rows: bool) -> Any:
        index = self._empty(n_features, unit_rows)
        index.load_index(path)
        return index

    def searcher(self, index: Any, effort: int, shortlist: None, n_threads: int) -> Search:
        index.set_ef(effort)
        return lambda Q: index.knn_query(Q, K, n_threads)[0]


PEERS = {"SymphonyQG": SymphonyQG(), "LoRANN": LoRANN(), "faiss": Faiss(), "hnswlib": Hnswlib()}
