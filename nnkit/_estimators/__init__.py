"""What the estimators share: scikit-learn's protocol over nnkit's validator and indexes."""
