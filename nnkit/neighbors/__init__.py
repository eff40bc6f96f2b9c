"""Learners and outlier scores that search their training rows."""

from nnkit._names import load_lazily

__getattr__, __dir__ = load_lazily(__name__)
