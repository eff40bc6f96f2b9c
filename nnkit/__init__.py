"""Exact, repeatable and fast nearest neighbours, and the methods built on them."""

from nnkit import _core, _migrations, _names  # noqa: F401

_find, __dir__ = _names.load_lazily(__name__)
_migrations.find_moved_modules()


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("nnkit")
    return _find(name)
