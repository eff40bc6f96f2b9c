"""Choosing the number of clusters. `choose_k` judges the `fits` to the data and to `noise`."""
