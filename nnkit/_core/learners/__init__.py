"""Votes among neighbours, and isolation trees."""
