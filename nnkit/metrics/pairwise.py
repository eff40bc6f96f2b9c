"""The functions that scikit-learn has in its module of this name."""

from nnkit.metrics._argmin import pairwise_distances_argmin, pairwise_distances_argmin_min
from nnkit.metrics._distances import paired_distances, pairwise_distances
from nnkit.metrics._named import (
    cosine_distances,
    euclidean_distances,
    haversine_distances,
    manhattan_distances,
)

__all__ = [
    "cosine_distances",
    "euclidean_distances",
    "haversine_distances",
    "manhattan_distances",
    "paired_distances",
    "pairwise_distances",
    "pairwise_distances_argmin",
    "pairwise_distances_argmin_min",
]
