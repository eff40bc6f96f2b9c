"""Distances and search among compressed sparse rows."""
