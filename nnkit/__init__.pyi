from nnkit import cluster as cluster
from nnkit import decomposition as decomposition
from nnkit import distributed as distributed
from nnkit import ensemble as ensemble
from nnkit import impute as impute
from nnkit import index as index
from nnkit import manifold as manifold
from nnkit import metrics as metrics
from nnkit import neighbors as neighbors
from nnkit import plot as plot
from nnkit import spatial as spatial
from nnkit._config import show_config as show_config
from nnkit.cluster import *
from nnkit.decomposition import *
from nnkit.ensemble import *
from nnkit.impute import *
from nnkit.index import *
from nnkit.manifold import *
from nnkit.metrics import *
from nnkit.neighbors import *  # type: ignore[assignment]

from nnkit.index._kdtree import KDTree as KDTree  # isort: skip  (not that of `neighbors`)

__version__: str
