"""Search, k-means and PCA for Dask arrays, on whichever Dask client is active."""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError("nnkit.distributed needs Dask: install nnkit's 'dask' extra.") from error

from nnkit.distributed._estimators import PCA, KMeans
from nnkit.distributed._index import ShardedIndex

__all__ = ["PCA", "KMeans", "ShardedIndex"]
