"""The canonical distance, the points that it compares, and matrices of it."""
