import ast
import doctest
import re
from pathlib import Path

import pytest
from process import run_python

import nnkit

ROOT = Path(__file__).parents[1]


def test_the_stub_lists_the_lazy_names():
    stub = ast.parse(Path(nnkit.__file__).with_suffix(".pyi").read_text())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    assert {node.names[0].name: node.module for node in imports} == nnkit._MODULES


def test_the_reference_lists_them_too():
    listed = re.findall(r"::: (\S+\..+)\.(\w+)", (ROOT / "docs" / "reference.md").read_text())
    assert {name: module for module, name in listed} == nnkit._MODULES


@pytest.mark.parametrize("name", nnkit.__all__)
def test_public_names_are_documented_with_true_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    item = getattr(nnkit, name)
    assert ">>> " in item.__doc__
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(item, name, globs={name: item}):
        assert runner.run(example).failed == 0


def test_a_search_imports_only_numpy():
    run_python("""
        import sys, nnkit
        assert "numpy" not in sys.modules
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
    text = page.read_text()
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / target).exists()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
