"""Trees of merges: the `spanning` tree, the other kinds of `linkage`, and their estimator."""
