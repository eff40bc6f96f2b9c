"""Threads, memory and the small structures that every kernel shares."""
