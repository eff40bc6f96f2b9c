"""Screen a library of fingerprints by Tanimoto similarity, and group the hits into series."""

import numpy as np

import nnkit

# Each compound has most of its scaffold's fragments, and a few of its own.
rng = np.random.default_rng(0)
scaffolds, series = rng.integers(2048, size=(500, 40)), rng.integers(500, size=20_000)
fragments = scaffolds[series]
is_changed = rng.random(fragments.shape) < 0.1
fragments[is_changed] = rng.integers(2048, size=is_changed.sum())
present = np.zeros((len(series), 2048), bool)
np.put_along_axis(present, fragments, True, axis=1)

library = nnkit.Bits(np.packbits(present, axis=1))  # 256 bytes a compound
index = nnkit.BruteForce(library, metric="tanimoto")
actives = library[:5]

nearest = index.query(actives[0], k=2)  # the first is the compound itself
print(f"Compound 0's closest analogue has a similarity of {1 - nearest.distances[1]:.2f}.")

hits = np.unique(index.query_radius(actives, 1 - 0.5).indices)
labels = nnkit.DBSCAN(eps=0.4, metric="tanimoto").fit_predict(index.get(hits))
print(f"{len(hits)} compounds are at least 0.5 like an active, in {labels.max() + 1} series.")
