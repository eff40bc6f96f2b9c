"""Locality-sensitive hashing: the `engine`, and the `search` with its tuning."""
