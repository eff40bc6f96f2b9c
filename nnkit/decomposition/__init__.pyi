from nnkit.decomposition._ica import FastICA as FastICA
from nnkit.decomposition._nmf import NMF as NMF
from nnkit.decomposition._pca import PCA as PCA
