"""What a release pickled opens, and answers as it did. support/stored.py writes the archives."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from stored import answers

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
