"""DBSCAN and HDBSCAN: clusters as dense regions."""
