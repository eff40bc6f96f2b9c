"""The KD-tree: building it, updating it and walking it."""
