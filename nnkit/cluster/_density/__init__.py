"""DBSCAN, from its `cores`; and HDBSCAN, from a spanning tree that is `condensed`."""
