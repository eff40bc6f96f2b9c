"""Reduce a photograph to 16 colours."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import nnkit

photograph = load_sample_image("china.jpg")
model = nnkit.KMeans(16, random_state=0).fit(photograph.reshape(-1, 3))
palette = model.cluster_centers_.round().astype(np.uint8)
Image.fromarray(palette[model.labels_].reshape(photograph.shape)).save("china16.png")
print(f"Saved china16.png, {np.sqrt(model.inertia_ / photograph.size):.0f} levels off, of 255.")
