"""Search once, and use the neighbours to score outliers, draw a map and cluster."""

from matplotlib import pyplot
from sklearn.datasets import load_digits

import nnkit
from nnkit import plot

X = load_digits().data
graph = nnkit.knn_graph(X, 20)

scores = nnkit.LocalOutlierFactor(20).fit(X, graph=graph).outlier_scores_
places = nnkit.UMAP(random_state=0).fit(X, graph=graph)
labels = nnkit.SpectralClustering(10, random_state=0).fit(X, graph=graph).labels_

plot.embedding(places, labels)
pyplot.savefig("digits.png")
print(f"Saved digits.png, with {labels.max() + 1} clusters. Row {scores.argmax()} is the oddest.")
