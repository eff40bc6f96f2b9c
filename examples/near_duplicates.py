"""Group the vectors that are near-copies of each other."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import nnkit

rng = np.random.default_rng(0)
originals = rng.standard_normal((30_000, 16)) @ rng.standard_normal((16, 128))
copies = np.tile(originals[:100], (2, 1)) + rng.normal(scale=0.1, size=(200, 128))
vectors = np.vstack([originals, copies]).astype(np.float32)

# A few links from each row are enough, since a group need only be connected.
index = nnkit.IVFIndex(vectors, metric="cosine", random_state=0)
near = index.query(k=3, max_distance=0.01)
links = (np.nonzero(near.found)[0], near.indices[near.found])
graph = coo_array((np.ones(len(links[0])), links), shape=(len(index), len(index)))
groups = connected_components(graph, directed=False)[1]

sizes = np.bincount(groups)
print(f"{(sizes > 1).sum()} groups hold {sizes[sizes > 1].sum()} of {len(index):,} rows.", end=" ")
print(f"The first is {np.flatnonzero(groups == groups[0]).tolist()}.")
