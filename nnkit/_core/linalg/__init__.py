"""Products and sums in a fixed order, and the steps of PCA, ICA and NMF."""
