"""Pictures of indexes, models and their diagnostics.

Each function draws on ``ax``, or on a new figure, and returns the matplotlib Axes.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("nnkit.plot needs matplotlib: install nnkit's 'plot' extra.") from error

from nnkit.plot._condensed import condensed_tree
from nnkit.plot._curves import explained_variance, k_distances, k_selection, silhouette
from nnkit.plot._dendrogram import dendrogram
from nnkit.plot._indexes import hyperplanes, kdtree
from nnkit.plot._neighbors import neighbors
from nnkit.plot._points import clusters, embedding, outliers
from nnkit.plot._regions import decision_boundary, voronoi

__all__ = [
    "clusters",
    "condensed_tree",
    "decision_boundary",
    "dendrogram",
    "embedding",
    "explained_variance",
    "hyperplanes",
    "k_distances",
    "k_selection",
    "kdtree",
    "neighbors",
    "outliers",
    "silhouette",
    "voronoi",
]
