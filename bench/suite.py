"""The asv suite: nnkit's time and peak memory on every workload."""

import numpy as np

from bench import datasets
from bench.workloads import WORKLOADS


class Workloads:
    """Peak memory is the whole process's, so it includes the inputs."""

    params = (list(WORKLOADS),)
    param_names = ("workload",)
    timeout = 600

    def setup(self, name: str) -> None:
        workload = WORKLOADS[name]
        *_, self.run = workload.contenders["nnkit"](*workload.load())

    def time_run(self, name: str) -> None:
        self.run()

    def peakmem_run(self, name: str) -> None:
        self.run()


class TwoMillionPoints:
    """Clustering 2,000,000 points in three dimensions, which should take under 1 GB in all."""

    params = (["DBSCAN", "HDBSCAN", "AgglomerativeClustering"],)
    param_names = ("estimator",)
    timeout = 600

    def setup(self, name: str) -> None:
        import nnkit

        self.X = np.random.default_rng(0).standard_normal((2_000_000, 3))
        self.model = getattr(nnkit, name)(**({"eps": 0.05} if name == "DBSCAN" else {}))

    def time_fit(self, name: str) -> None:
        self.model.fit(self.X)

    def peakmem_fit(self, name: str) -> None:
        self.model.fit(self.X)


class HalfAMillionRows:
    """Mapping 500,000 rows of 50 columns, which should take under 2 GB in all."""

    params = (["TSNE", "UMAP"],)
    param_names = ("estimator",)
    timeout = 1800
    number = repeat = rounds = 1
    warmup_time = 0

    def setup(self, name: str) -> None:
        import nnkit

        rng, images = np.random.default_rng(0), datasets.fashion50()
        self.X = images[rng.integers(len(images), size=500_000)]
        self.X += 60 * rng.standard_normal(self.X.shape, np.float32)
        self.model = getattr(nnkit, name)(random_state=0)

    def time_fit(self, name: str) -> None:
        self.model.fit(self.X)

    def peakmem_fit(self, name: str) -> None:
        self.model.fit(self.X)
