from nnkit.metrics._distances import paired_distances as paired_distances
from nnkit.metrics._distances import pairwise_distances as pairwise_distances
from nnkit.metrics._silhouette import silhouette_samples as silhouette_samples
from nnkit.metrics._silhouette import silhouette_score as silhouette_score
