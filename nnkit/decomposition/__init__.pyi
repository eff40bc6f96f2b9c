from nnkit.decomposition._functions import fastica as fastica
from nnkit.decomposition._functions import non_negative_factorization as non_negative_factorization
from nnkit.decomposition._ica import FastICA as FastICA
from nnkit.decomposition._nmf import NMF as NMF
from nnkit.decomposition._pca import PCA as PCA
from nnkit.decomposition._svd import TruncatedSVD as TruncatedSVD
