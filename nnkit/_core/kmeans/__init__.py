"""k-means: its starts, its three ways to assign points, and its centres."""
