"""Send each rider the nearest free taxi, while taxis come and go."""

import numpy as np

import nnkit

rng = np.random.default_rng(0)
taxis = nnkit.KDTree(rng.uniform(0, 20, (5_000, 2)))  # kilometres east and north
pickups = []
for _ in range(2_000):
    (km,), (taxi,) = taxis.query(rng.uniform(0, 20, 2), k=1)
    taxis.delete([taxi])
    taxis.insert(rng.uniform(0, 20, (1, 2)))  # another taxi drops its rider off
    pickups.append(km)

print(f"{len(taxis):,} taxis are free. The mean pick-up was {1000 * np.mean(pickups):.0f} m away.")
