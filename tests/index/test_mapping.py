"""Format 2: what lies where in a file, and searching one in place."""

import copy
import json
import pickle
import struct
import tracemalloc
import zlib
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from oracle import assert_same
from process import WINDOWS, run_python
from samples import curved_sheet
from scipy import sparse

from nnkit import BruteForce, IVFIndex, KDTree, LSHIndex, load_index
from nnkit.index import _file

MAPPED_TYPES = [BruteForce, partial(IVFIndex, random_state=0)]
each_mapped_type = pytest.mark.parametrize("index_type", MAPPED_TYPES, ids=["scan", "cells"])
X = curved_sheet(60_000, 64)
IDS = np.random.default_rng(0).permutation(len(X)) << 30


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index"


@contextmanager
def allocating_under(n_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < n_bytes
    finally:
        tracemalloc.stop()


def read_by_the_manual(whole):
    """Return the header, and the content's arrays."""
    magic, version, n_header, _ = struct.unpack_from("<8sIQQ", whole)
    assert (magic, version) == (b"\x89NNKIT\r\n", 2)
    header, position, arrays = json.loads(whole[32 : 32 + n_header]), 36 + n_header, []
    for name, dtype, shape in header["arrays"] + header["layout"]["arrays"]:
        start = -(-position // 64) * 64
        array = np.ndarray(shape, dtype, whole, start)
        end = start + array.nbytes
        assert struct.unpack_from("<I", whole, end) == (zlib.crc32(whole[position:end]),)
        position, arrays = end + 4, [*arrays, (name, array)]
    assert position == len(whole)
    return header, dict(arrays[: len(header["arrays"])])


def test_a_file_is_as_the_manual_says(path):
    BruteForce(X[:99], ids=IDS[:99], metric="cosine").save(path)
    arrays = read_by_the_manual(path.read_bytes())[1]
    assert_same([arrays["rows"], arrays["ids"]], [X[:99], IDS[:99]])
    BruteForce(X[:99], ids=range(99)).save(path)
    assert read_by_the_manual(path.read_bytes())[0]["values"]["ids"] is None


@each_mapped_type
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_opening_a_map_builds_and_copies_nothing(index_type, metric, path):
    index = index_type(X, ids=IDS, metric=metric)
    assert (index.recall < 1) == isinstance(index, IVFIndex)
    index.save(path)
    load_index(path, mmap=True)  # for its imports
    with allocating_under(len(X)):
        mapped = load_index(path, mmap=True, verify=False)
    with allocating_under(X.nbytes / 4):
        checked = load_index(path, mmap=True)
    for other in (mapped, checked, copy.copy(mapped), pickle.loads(pickle.dumps(mapped))):
        assert_same(other.query(X[:40], 5), index.query(X[:40], 5))
        assert_same([other.get(IDS[:3])], [X[:3]])


@pytest.mark.skipif(not WINDOWS, reason="only Windows refuses")
@each_mapped_type
def test_a_mapped_file_is_replaced_only_once_it_is_closed(index_type, path):
    index_type(X[:9000]).save(path)
    before, mapped = path.read_bytes(), load_index(path, mmap=True)
    mapped.query(X[:40])
    with pytest.raises(PermissionError, match="open or mapped"):
        BruteForce(X[:9]).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
    del mapped
    BruteForce(X[:9]).save(path)
    assert len(load_index(path)) == 9


@each_mapped_type
def test_saving_a_map_streams(index_type, path):
    index_type(X, ids=IDS).save(path)
    mapped = load_index(path, mmap=True)
    path = path.with_name("another") if WINDOWS else path
    with allocating_under(X.nbytes / 8):
        mapped.save(path)
    for index in (mapped, load_index(path, mmap=True)):
        assert_same([index.ids, index.get(index.ids)], [IDS, X])
        assert_same([index.query(X[100:140]).indices], [IDS[100:140, None]])


@each_mapped_type
def test_updates_never_reach_the_file(index_type, path):
    index = index_type(X[:9000], ids=IDS[:9000])
    index.save(path)
    before, mapped = path.read_bytes(), load_index(path, mmap=True, verify=False)
    for each in (index, mapped):
        each.delete(IDS[:9])
        each.upsert(X[-20:], IDS[8990:9010])
        each.insert(X[-30:-20])
    assert_same(mapped.query(X[-40:], 3), index.query(X[-40:], 3))
    assert path.read_bytes() == before


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("index_type", "form"),
    [(KDTree, np.array), (LSHIndex, np.array), (BruteForce, sparse.csr_array)],
)
def test_other_kinds_just_load(index_type, form, verify, path):
    index = index_type(form(X[:200]), ids=IDS[:200])
    index.save(path)
    loaded = load_index(path, mmap=True, verify=verify)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_same(loaded.query(X[:9], 3), index.query(X[:9], 3))


@each_mapped_type
@pytest.mark.parametrize("layout", [{}, {"from": "another release", "tiles": np.ones(9, "u2")}])
def test_the_content_is_enough(index_type, layout, path):
    index = index_type(X[:9000])
    index.save(path)
    _file.write(path, _file.read(path)[0], layout)
    for mmap in (False, True):
        assert_same(load_index(path, mmap=mmap).query(X[:40], 5), index.query(X[:40], 5))


@each_mapped_type
def test_a_file_opens_on_another_instruction_set(index_type, path):
    index_type(X[:9000]).save(path)
    run_python(f"""
        import os
        os.environ["NNKIT_SIMD"] = "baseline"
        import nnkit
        index = nnkit.load_index({str(path)!r}, mmap=True, verify=False)
        assert index.query(index.get(range(99))).indices.ravel().tolist() == list(range(99))
    """)


@pytest.mark.parametrize("mmap", [False, True])
def test_checksums_are_verified_unless_that_is_declined(mmap, path):
    BruteForce(X[:50]).save(path)
    path.write_bytes(path.read_bytes().replace(X[7].tobytes(), X[8].tobytes()))
    with pytest.raises(ValueError, match="checksum"):
        load_index(path, mmap=mmap)
    assert_same([load_index(path, mmap=mmap, verify=False).get(7)], [X[8]])


@pytest.mark.parametrize("name", ["mmap", "verify"])
def test_switches_are_validated(name, path):
    with pytest.raises(TypeError, match=f"{name} must be True or False"):
        load_index(path, **{name: "r"})
