"""The inverted file: `cells` of 4-bit codes, and the `search` that probes them."""
