from nnkit.cluster._choice.choose_k import KChoice as KChoice
from nnkit.cluster._choice.choose_k import choose_k as choose_k
from nnkit.cluster._density.dbscan import DBSCAN as DBSCAN
from nnkit.cluster._density.dbscan import k_distances as k_distances
from nnkit.cluster._density.hdbscan import HDBSCAN as HDBSCAN
from nnkit.cluster._density.ported import (
    all_points_membership_vectors as all_points_membership_vectors,
)
from nnkit.cluster._density.ported import approximate_predict as approximate_predict
from nnkit.cluster._density.ported import membership_vector as membership_vector
from nnkit.cluster._density.tree import CondensedTree as CondensedTree
from nnkit.cluster._functions import dbscan as dbscan
from nnkit.cluster._functions import k_means as k_means
from nnkit.cluster._functions import spectral_clustering as spectral_clustering
from nnkit.cluster._hierarchy.agglomerative import (
    AgglomerativeClustering as AgglomerativeClustering,
)
from nnkit.cluster._hierarchy.linkage import cut_tree as cut_tree
from nnkit.cluster._hierarchy.linkage import linkage as linkage
from nnkit.cluster._kmeans.minibatch import MiniBatchKMeans as MiniBatchKMeans
from nnkit.cluster._kmeans.model import KMeans as KMeans
from nnkit.cluster._kmeans.model import kmeans_plusplus as kmeans_plusplus
from nnkit.cluster._medoids.model import KMedoids as KMedoids
from nnkit.cluster._spectral.model import SpectralClustering as SpectralClustering
