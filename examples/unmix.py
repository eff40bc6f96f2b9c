"""Recover three signals from four microphones that each hear them all."""

import numpy as np

import nnkit

rng, t = np.random.default_rng(0), np.linspace(0, 40, 8_000)
signals = np.column_stack([np.sin(2 * t), np.sign(np.sin(3.1 * t)), t * 1.3 % 1])
recordings = signals @ rng.uniform(0.2, 1, (3, 4))

found = nnkit.FastICA(random_state=0).fit_transform(recordings)  # as many as the data's rank
matches = np.abs(np.corrcoef(signals.T, found.T)[:3, 3:]).max(axis=1)
print(f"Found {found.shape[1]} signals. The worst has a correlation of {matches.min():.2f}.")
