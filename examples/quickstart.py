"""A tour of nnkit on data that needs no download."""

import time

import numpy as np

import nnkit

nnkit.show_config()

# One call finds exact neighbours, and chooses the method.
rng = np.random.default_rng(0)
X = rng.standard_normal((100_000, 64), dtype=np.float32)
Q = rng.standard_normal((5_000, 64), dtype=np.float32)
start = time.perf_counter()
distances, ids = nnkit.knn(X, Q, k=10)
print(f"\n5,000 queries among 100,000 points took {time.perf_counter() - start:.2f} s.")
print(f"The first is nearest to row {ids[0, 0]}, at {distances[0, 0]:.3f}.")

# An index serves many searches. This one takes degrees, and answers in kilometres.
cities = {
    "Berlin": (52.52, 13.40),
    "Lisbon": (38.72, -9.14),
    "London": (51.51, -0.13),
    "Paris": (48.86, 2.35),
    "Rome": (41.90, 12.50),
}
names = list(cities)
index = nnkit.build_index(list(cities.values()), metric="geo_km")
brussels = (50.85, 4.35)
print("\nWithin 700 km of Brussels:")
for km, city in zip(*index.query_radius(brussels, 700)[0], strict=True):
    print(f"  {names[city]}, {km:.0f} km")
