"""k-medoids. `pam` searches by swaps, on any of the kinds of `rows`."""
