"""What a release pickled opens, and answers as it did. support/stored.py writes the archives."""

import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from process import run_python
from stored import answers, objects

import nnkit

PICKLES = [
    pytest.param(path, name.removesuffix(".pickle"), id=f"{path.stem} {name}")
    for path in sorted(Path(__file__).parent.glob("*.zip"))
    for name in (entry.name for entry in zipfile.Path(path).iterdir())
    if name.endswith(".pickle")
]


@pytest.mark.parametrize(("path", "name"), PICKLES)
def test_a_released_pickle_answers_as_it_did(path, name):
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npz") as file:
        item, expected = pickle.loads(archive.read(f"{name}.pickle")), dict(np.load(file))
    again = pickle.loads(pickle.dumps(item))
    for found in (answers(name, item), answers(name, again)):
        for key, array in expected.items():
            if array.dtype.kind == "f":  # to the rounding of another CPU's sums
                tolerance = 1e-4 if array.dtype == np.float32 else 1e-8
                np.testing.assert_allclose(found[key], array, tolerance, tolerance, err_msg=key)
            else:
                np.testing.assert_array_equal(found[key], array, err_msg=key)


class _Lister(pickle.Unpickler):
    def find_class(self, module, name):
        self.named.add((module, name))
        return super().find_class(module, name)


@pytest.mark.filterwarnings("ignore")
def test_a_new_pickle_names_only_public_classes():
    for name, item in objects():
        answers(name, item)  # so that it holds whatever it builds on first use
        lister = _Lister(io.BytesIO(pickle.dumps(item)))
        lister.named = set()
        lister.load()
        assert lister.named
        for module, kind in lister.named:
            if module.startswith("nnkit"):
                assert module in ("nnkit", "nnkit.distributed"), (name, module)
                assert kind in sys.modules[module].__all__
            else:
                assert module.split(".")[0] in ("numpy", "scipy"), (name, module)


def test_a_released_pickle_opens_before_nnkit_is_imported():
    run_python(f"""
        import pickle, zipfile
        with zipfile.ZipFile({str(Path(__file__).with_name("0.1.0.zip"))!r}) as archive:
            for name in ("IsolationForest", "KMeans", "KDTree", "HDBSCAN"):
                assert type(pickle.loads(archive.read(name + ".pickle"))).__name__ == name
    """)


@pytest.mark.parametrize("item", [nnkit.KMeans(), nnkit.KDTree([[0]]), nnkit.HyperplaneHasher(2)])
def test_a_pickle_from_a_later_release_is_refused(item, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("nnkit._pickling.VERSION", 99)
        stored = pickle.dumps(item)
    with pytest.raises(ValueError, match="Upgrade nnkit"):
        pickle.loads(stored)
