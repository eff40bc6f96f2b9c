import doctest
import importlib
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest
from process import run_python

import nnkit

ROOT = Path(__file__).parents[1]


RESULTS = {"CondensedTree", "KChoice", "KnnGraph", "Neighbors", "RadiusNeighbors"}
MODULES = (
    "cluster",
    "decomposition",
    "ensemble",
    "impute",
    "index",
    "manifold",
    "metrics",
    "neighbors",
)
TREES = ["neighbors.BallTree", "neighbors.KDTree", "spatial.KDTree", "spatial.cKDTree"]


def test_each_name_is_in_one_public_module():
    modules = [importlib.import_module(f"nnkit.{name}") for name in MODULES]
    listed = [(name, module) for module in modules for name in module.__all__]
    listed = [(x, module) for x, module in listed if f"{module.__name__[6:]}.{x}" not in TREES]
    assert sorted([name for name, _ in listed] + ["show_config"]) == nnkit.__all__
    for name, module in listed:
        assert getattr(module, name) is getattr(nnkit, name)
        assert name in dir(module)


@pytest.mark.parametrize("module", sorted({*MODULES} - {"index"}))
def test_names_are_where_scikit_learn_has_them(module):
    theirs = set(importlib.import_module(f"sklearn.{module}").__all__) & set(nnkit.__all__)
    assert theirs - {"KDTree"} <= set(getattr(nnkit, module).__all__)


def test_an_unknown_name_is_an_import_error():
    with pytest.raises(ImportError, match="PCA"):
        from nnkit.cluster import PCA  # noqa: F401


def test_the_reference_lists_every_name():
    listed = re.findall(
        r"::: nnkit\.\S+\.(\w+)", (ROOT / "docs" / "reference.md").read_text("utf-8")
    )
    assert sorted(listed) == sorted(nnkit.__all__ + [x.split(".")[1] for x in TREES])


@pytest.mark.parametrize("name", nnkit.__all__ + TREES)
def test_public_names_are_documented_with_true_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    item, name = attrgetter(name)(nnkit), name.split(".")[-1]
    assert ">>> " in item.__doc__
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(item, name, False, globs={name: item}):
        assert runner.run(example).failed == 0


@pytest.mark.parametrize("name", sorted({*nnkit.__all__, *TREES} - RESULTS - {"Index"}))
def test_docstrings_name_every_parameter(name):
    item = attrgetter(name)(nnkit)
    methods = [x for key, x in inspect.getmembers(item, inspect.isfunction) if key[0] != "_"]
    for each in [item, *(x for x in methods if x.__module__.startswith("nnkit"))]:
        listed = re.findall(r"^([\w, *]+?)(?: :.*)?$", inspect.getdoc(each), re.MULTILINE)
        wanted = inspect.signature(each).parameters.keys() - {"self", "kwargs"}
        assert wanted <= set(re.findall(r"\w+", " ".join(listed))), each


def test_a_search_imports_only_numpy():
    run_python("""
        import sys, nnkit
        import nnkit.cluster, nnkit.metrics
        assert "numpy" not in sys.modules
        nnkit.metrics.pairwise_distances([[0], [1]])
        nnkit.knn([[0], [1]], k=1)
        assert not {"scipy", "sklearn", "tqdm", "pandas"} & set(sys.modules)
    """)


def test_show_config(capsys):
    nnkit.show_config()
    assert f"nnkit {nnkit.__version__}\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_code_and_links_in_the_docs_work(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / target).exists()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
