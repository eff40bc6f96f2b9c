"""Search within the cells of an inverted file."""
