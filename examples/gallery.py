"""Draw one of each plot into a folder: ``python examples/gallery.py docs/gallery``."""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits, load_iris, make_blobs, make_moons

import nnkit
from nnkit import plot

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "gallery")
folder.mkdir(exist_ok=True)

rng = np.random.default_rng(0)
blobs = make_blobs(600, centers=[[0, 0], [7, 1], [2, 6], [9, 8]], random_state=0)[0]
moons = np.vstack([make_moons(900, noise=0.06, random_state=0)[0], rng.uniform(-1, 2, (50, 2))])
iris, digits = load_iris(), load_digits()
sepals, species = iris.data[:, :2], iris.target_names[iris.target]
kmeans = nnkit.KMeans(4, random_state=0).fit(blobs)

drawings = {
    "neighbors": lambda: plot.neighbors(
        nnkit.KNeighborsClassifier(15, metric="manhattan").fit(blobs, kmeans.labels_), [1, 3]
    ),
    "kdtree": lambda: plot.kdtree(nnkit.KDTree(blobs, leaf_size=16)),
    "hyperplanes": lambda: plot.hyperplanes(
        nnkit.HyperplaneHasher(4, random_state=0).fit(blobs), blobs
    ),
    "decision_boundary": lambda: plot.decision_boundary(
        nnkit.NearestCentroid().fit(sepals, species), sepals, species
    ),
    "voronoi": lambda: plot.voronoi(rng.random((10, 2)), metric="minkowski", p=1.3),
    "clusters": lambda: plot.clusters(nnkit.DBSCAN(0.12).fit(moons), moons),
    "k_selection": lambda: plot.k_selection(nnkit.choose_k(blobs, range(2, 9), random_state=0)),
    "silhouette": lambda: plot.silhouette(kmeans, blobs),
    "k_distances": lambda: plot.k_distances(moons, 4, eps=0.12),
    "dendrogram": lambda: plot.dendrogram(
        nnkit.AgglomerativeClustering(3).fit(iris.data[::5]), labels=species[::5]
    ),
    "condensed_tree": lambda: plot.condensed_tree(nnkit.HDBSCAN(20).fit(blobs)),
    "explained_variance": lambda: plot.explained_variance(nnkit.PCA(0.95).fit(digits.data)),
    "embedding": lambda: plot.embedding(nnkit.TSNE(random_state=0).fit(digits.data), digits.target),
    "outliers": lambda: plot.outliers(nnkit.LocalOutlierFactor().fit(moons), moons),
}
for name, draw in drawings.items():
    draw()
    pyplot.savefig(folder / f"{name}.png", dpi=72, bbox_inches="tight")
    pyplot.close()
print(f"Drew {len(drawings)} plots in {folder}.")
