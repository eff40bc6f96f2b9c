"""Neighbour lists and friends-of-friends groups, for particles in a periodic box."""

import numpy as np

import nnkit

# A thin gas, and three clumps: in the middle of the box, across a face, and across a corner.
side, rng = 100.0, np.random.default_rng(0)
centres = np.array([[50, 50, 50], [0, 30, 70], [0, 0, 0]])
clumps = rng.normal(centres.repeat(2000, axis=0), 1.5)
positions = np.vstack([rng.uniform(0, side, (20_000, 3)), clumps]) % side
box = {"boxsize": side}

pairs = nnkit.KDTree(positions, metric_params=box).query_pairs(1.0)
print(f"{len(pairs):,} pairs are within the cutoff.")

# Friends of friends is DBSCAN in which every point is a core point.
for name, params in {"In the box": box, "In open space": None}.items():
    groups = nnkit.DBSCAN(1.0, min_samples=1, metric_params=params).fit_predict(positions)
    print(f"{name}, {np.sum(np.bincount(groups) >= 100)} groups have 100 particles or more.")
