from nnkit.spatial._kdtree import KDTree as KDTree
from nnkit.spatial._kdtree import cKDTree as cKDTree
