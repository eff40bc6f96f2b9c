"""Classify handwritten digits, with k chosen by cross-validation."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nnkit

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = nnkit.KNeighborsClassifierCV().fit(X, y)
print(f"With k = {model.n_neighbors_}, {model.score(X_test, y_test):.0%} of new digits are right.")
