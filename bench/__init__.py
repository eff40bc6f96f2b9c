"""Workloads, defined once for the asv suite and for the race against other libraries."""
