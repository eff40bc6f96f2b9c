"""Hashing by random hyperplanes, and search in the hash tables."""
