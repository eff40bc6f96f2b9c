"""Learners that answer from the nearest training rows or centroids."""
