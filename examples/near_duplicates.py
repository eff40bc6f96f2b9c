"""Find which new vectors are near-copies of ones already held, by hashing."""

import numpy as np

import nnkit

rng = np.random.default_rng(0)
themes = rng.standard_normal((24, 256), np.float32)
held, fresh = (rng.standard_normal((n, 24), np.float32) @ themes for n in (50_000, 900))
copies = held[:100] + rng.normal(scale=0.2, size=(100, 256))

index = nnkit.LSHIndex(held, metric="cosine", random_state=0)
distances, ids = index.query(np.vstack([copies, fresh]), k=1)
repeated = np.flatnonzero(distances[:, 0] < 0.01)
print(f"{len(repeated)} of 1,000 are near-copies. The last repeats row {ids[repeated[-1], 0]}.")
