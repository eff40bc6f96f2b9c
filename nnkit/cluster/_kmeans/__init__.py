"""k-means. `lloyd` iterates on any `data`: `dense`, `sparse` or `blockwise`."""

from nnkit._migrations import moved_names

__getattr__ = moved_names(__name__)
