"""Data structures that search rows. They know nothing of ids, locks or the user's containers."""
