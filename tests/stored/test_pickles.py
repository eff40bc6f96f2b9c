"""What a release stored opens anywhere, and answers as it did. support/stored.py writes it."""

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


def stored(suffix):
    return [
        pytest.param(path, name.removesuffix(suffix), id=f"{path.stem} {name}")
        for path in sorted(Path(__file__).parent.glob("*.zip"))
        for name in (entry.name for entry in zipfile.Path(path).iterdir())
        if name.endswith(suffix)
    ]


def read(path, name):
    with zipfile.ZipFile(path) as archive:
        return archive.read(name)


def assert_answers_as_it_did(item, path, name):
    found = answers(name, item)
    for key, array in np.load(io.BytesIO(read(path, f"{name}.npz"))).items():
        if array.dtype.kind == "f":  # to the rounding of another CPU's sums
            tolerance = 1e-4 if array.dtype == np.float32 else 1e-8
            np.testing.assert_allclose(found[key], array, tolerance, tolerance, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key], array, err_msg=key)


@pytest.mark.parametrize(("path", "name"), stored(".pickle"))
def test_a_released_pickle_answers_as_it_did(path, name):
    item = pickle.loads(read(path, f"{name}.pickle"))
    for each in (pickle.loads(pickle.dumps(item)), item):
        assert_answers_as_it_did(each, path, name)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(("path", "name"), stored(".nnkit"))
def test_a_released_file_answers_as_it_did(path, name, mmap, tmp_path):
    (tmp_path / "index").write_bytes(read(path, f"{name}.nnkit"))
    index = nnkit.load_index(tmp_path / "index", mmap=mmap)
    assert_answers_as_it_did(index, path, name)
    first, next_id = index.get(index.ids[:1]), index.next_id
    assert index.insert(first).tolist() == [next_id]


@pytest.mark.filterwarnings("ignore")
def test_every_public_class_is_stored():
    modules = (nnkit, nnkit.distributed, nnkit.neighbors, nnkit.spatial)
    public = [getattr(module, name) for module in modules for name in module.__all__]
    missing = {x for x in public if isinstance(x, type)} - {type(item) for _, item in objects()}
    assert missing == {nnkit.Index, nnkit.distributed.ShardedIndex}  # a base, and live workers


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("cluster._kmeans", "kmeans_plusplus"),
        ("cluster._linkage", "linkage"),
        ("cluster._silhouette", "silhouette_score"),
        ("distances", "pairwise_distances"),
        ("index._saving", "load_index"),
    ],
)
def test_a_function_that_0_1_0_pickled_is_found(module, name):
    assert pickle.loads(f"cnnkit.{module}\n{name}\n.".encode()) is getattr(nnkit, name)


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
                assert module.count(".") <= 1, (name, module)
                assert "._" not in module, (name, module)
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
