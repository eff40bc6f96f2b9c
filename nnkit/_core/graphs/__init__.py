"""Weighted graphs: their transposes, components and Laplacians."""
