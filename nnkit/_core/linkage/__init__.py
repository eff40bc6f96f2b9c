"""Trees of merges: spanning trees, the other linkages, and reading the result."""
