"""Filling the gaps in a table."""

from nnkit._names import load_lazily

__getattr__, __dir__ = load_lazily(__name__)
