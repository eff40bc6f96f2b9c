"""Asking any fitted model for an answer. Worker processes can import this module."""

import numpy as np


def outcome(model, X):
    """Return what a fitted model says, whichever kind it is."""
    for method in ("score_samples", "predict", "kneighbors", "transform"):
        if hasattr(model, method):
            answer = getattr(model, method)(X)
            return answer.toarray() if hasattr(answer, "toarray") else answer
    return model.labels_


def spread(model, X, y):
    return np.std(outcome(model[-1], model[0].transform(X)))


def same_partition(a, b):
    """Say whether two labellings differ only in what the clusters, but not noise, are called."""
    n_pairs = len(set(zip(a.tolist(), b.tolist(), strict=True)))
    return n_pairs == len(set(a)) == len(set(b)) and np.array_equal(a < 0, b < 0)
