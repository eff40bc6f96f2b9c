"""Find the nearest city in kilometres, from latitudes and longitudes in degrees."""

import nnkit

cities = {
    "Anchorage": (61.22, -149.90),
    "Auckland": (-36.85, 174.76),
    "Honolulu": (21.31, -157.86),
    "Suva": (-18.14, 178.44),
    "Tokyo": (35.68, 139.69),
}
ships = {"Albatross": (-17.0, -179.0), "Petrel": (50.0, 175.0)}

# Great circles cross the date line, where differences of longitude mislead.
index = nnkit.build_index(list(cities.values()), metric="geo_km")
distances, ids = index.query(list(ships.values()), k=1)
for ship, km, city in zip(ships, distances[:, 0], ids[:, 0], strict=True):
    print(f"{ship} is {km:.0f} km from {list(cities)[city]}.")
