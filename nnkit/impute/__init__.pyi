from nnkit.impute._knn import KNNImputer as KNNImputer
