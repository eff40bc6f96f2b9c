from nnkit.manifold._tsne import TSNE as TSNE
from nnkit.manifold._umap import UMAP as UMAP
