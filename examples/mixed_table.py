"""Find similar customers, their segments and an odd one, in a table with text and gaps."""

import numpy as np
import pandas as pd

import nnkit

rng = np.random.default_rng(0)
segment = rng.integers(0, 3, 3000)
customers = pd.DataFrame(
    {
        "age": rng.normal(np.array([24, 45, 68])[segment], 4).round(),
        "spend": rng.normal(np.array([300, 2400, 900])[segment], 100).round(),
        "plan": np.array(["student", "family", "basic"])[segment],
        "channel": np.array(["app", "web", "phone"])[segment],
        "paperless": segment < 2,
    }
)
customers = customers.mask(rng.random(customers.shape) < 0.05)

index = nnkit.build_index(customers, metric="gower")
newcomer = [41, None, "family", "shop", True]  # with a gap, and a channel never seen before
print(index.query(newcomer, k=3).take(customers))

tree = nnkit.linkage(customers, "average", metric="gower")
labels = nnkit.cut_tree(tree, n_clusters=3)
print(f"Silhouette of 3 segments: {nnkit.silhouette_score(customers, labels, metric='gower'):.2f}")

numbers = customers[["age", "spend"]].copy()
numbers.loc[7] = 45, 24_000  # a slip of the finger
forest = nnkit.IsolationForest(random_state=0).fit(numbers)
culprit = numbers.columns[forest.explain(numbers.loc[[7]]).argmax()]
print(f"Row 7 scores {forest.outlier_scores_[7]:.2f}, mostly for its {culprit}.")

filled = nnkit.KNNImputer(metric="gower").fit_transform(numbers)
print(f"Filled {numbers.isna().sum().sum()} gaps, and {np.isnan(filled).sum()} are left.")
