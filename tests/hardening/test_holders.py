"""Every way of holding a table, through every way in, with freed memory poisoned."""

import ctypes
import os
import platform

import numpy as np
import pytest
from entry_points import CALLS, three_blobs
from holders import HOLDERS, NARROW
from numpy.testing import assert_array_equal
from oracle import assert_same
from process import SANITIZED

from nnkit import BruteForce, IVFIndex, KDTree, LSHIndex, load_index

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
# NumPy keeps freed buffers below this size as they were, so every table here is larger.
CACHED_BYTES = 1024
X = np.round(18 * three_blobs(210))


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or SANITIZED or "PYTEST_XDIST_WORKER" not in os.environ,
    reason="conftest.py poisons only the processes that it starts, and only under glibc",
)
def test_freed_arrays_are_poisoned():
    arrays = [np.ones(CACHED_BYTES, np.uint8) for _ in range(3)]
    seen = np.empty(512, np.uint8)
    source, target = arrays[1].ctypes.data + 256, seen.ctypes.data
    del arrays[1]
    ctypes.memmove(target, source, len(seen))
    assert (seen != 1).all()


@pytest.mark.parametrize("name", CALLS)
def test_every_entry_point_gives_the_clean_answer(name):
    assert X[: len(X) // 3].astype(np.float32).nbytes > CACHED_BYTES
    wide, narrow = CALLS[name](X, 18), CALLS[name](X.astype(np.float32), 18)
    for form, hold in HOLDERS.items():
        assert_array_equal(CALLS[name](hold(X), 18), narrow if form in NARROW else wide, form)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "geo_km"])
@pytest.mark.parametrize("index_type", [BruteForce, IVFIndex, KDTree, LSHIndex])
def test_inserted_points_are_kept(index_type, metric, dtype, tmp_path):
    if index_type in (IVFIndex, LSHIndex) and metric == "geo_km":
        metric = "sqeuclidean"
    # Deleting leaves free slots, so the batch goes into leaves as they stand.
    old, new = np.split(np.random.default_rng(0).integers(90, size=(3150, 2)) + 0.0, [3000])
    assert new.astype(np.float32).nbytes > CACHED_BYTES
    expected = BruteForce(np.vstack([old, new]), metric=metric)
    expected.delete(np.arange(550))
    for hold in HOLDERS.values():
        index = index_type(old.astype(dtype), metric=metric)
        index.delete(np.arange(550))
        index.insert(hold(new))
        index.save(tmp_path / "index")
        for found in (index, load_index(tmp_path / "index")):
            assert_same(found.query(new, 3), expected.query(new, 3))


def test_large_converted_batches_are_kept():
    # A buffer this large is unmapped when it is freed, so a late read of it would crash.
    old, *batches = np.split(
        np.random.default_rng(0).normal(size=(410_000, 64)), [200_000, 270_000, 340_000]
    )
    tree = KDTree(old, metric="cosine")
    for batch in batches:
        ids = tree.insert(batch)
        assert_same(tree.query(batch[::10_000]), (np.zeros((7, 1)), ids[::10_000, None]))
