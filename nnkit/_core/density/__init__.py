"""DBSCAN's core points and their clusters, in a tree or by a scan."""
