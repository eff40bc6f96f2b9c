"""Spectral clustering: an `affinity` matrix, its eigenvectors, and their `rounding`."""

from nnkit._migrations import moved_names

__getattr__ = moved_names(__name__)
