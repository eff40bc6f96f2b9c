"""Exact indexes, and the choice between them."""
