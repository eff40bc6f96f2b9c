"""Damage that gets past the checksums is refused, or leaves an index that works.

With `verify=False` the answers may be wrong too, but every call returns or raises a clean error.
"""

import pickle
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import curved_sheet
from scipy import sparse

from nnkit import BruteForce, IVFIndex, KDTree, LSHIndex, load_index
from nnkit.index import _file, _loading

FILES = sorted((Path(__file__).parents[1] / "index" / "saved").iterdir())
each_file = pytest.mark.parametrize("file", FILES, ids=lambda path: path.stem)
ROWS = curved_sheet(300)[:, :20].astype(np.float32)
# The indexes to save with this CPU's layout, which a stored file may not have.
FRESH = {
    "scan": lambda: BruteForce(ROWS, ids=np.arange(300)[::-1] * 3),
    "scan_of_copies": lambda: BruteForce(np.repeat(ROWS[:10], 30, axis=0).astype(float)),
    "cosine_scan": lambda: BruteForce(ROWS, metric="cosine"),
    "product_scan": lambda: BruteForce(ROWS, metric="inner_product"),
    "plain_scan": lambda: BruteForce(ROWS, metric="minkowski", p=3),
    "sparse_scan": lambda: BruteForce(sparse.csr_array(ROWS * (ROWS > 0)), metric="cosine"),
    "tree": lambda: KDTree(ROWS[:, :3], ids=np.arange(300) * 2, leaf_size=4),
    "globe": lambda: KDTree(ROWS[:, :2], metric="geo_km"),
    "no_cells": lambda: IVFIndex(ROWS.astype(np.float16), metric="inner_product"),
    "cells": lambda: load_index(FILES[0].with_name("v2_ivf.nnkit")),
    "unhashed": lambda: LSHIndex(ROWS),
    "hashed": lambda: load_index(FILES[0].with_name("v1_lsh.nnkit")),
}
EDITS = st.lists(
    st.tuples(st.integers(0, 2**20), st.sampled_from(b"\0\1\x7f\x80\xff09-.e")),
    min_size=1,
    max_size=4,
)


def damaged(data, edits):
    data = bytearray(data)
    for place, byte in edits:
        data[place % len(data)] = byte
    return bytes(data)


def refused_or_working(load):
    try:
        index = load()
    except ValueError:
        return
    if index.n_features < 100:
        point = np.full(index.n_features, 0.5)
        (new,) = index.insert(point)
        found = index.query(point, len(index))
        assert sorted(found.indices) == sorted(index.ids)
        assert new in index.query_radius(point, 0).indices
        index.delete(index.ids[0])


class Forged:
    def __init__(self, content):
        self.content = content

    def __reduce__(self):
        return _loading.index_from, (self.content, None, False)


@each_file
@given(edits=EDITS)
def test_a_damaged_header(file, edits, tmp_path_factory):
    whole = file.read_bytes()
    end = 32 + struct.unpack_from("<Q", whole, 12)[0]
    header, path = damaged(whole[32:end], edits), tmp_path_factory.getbasetemp() / "header"
    path.write_bytes(whole[:32] + header + struct.pack("<I", zlib.crc32(header)) + whole[end + 4 :])
    refused_or_working(lambda: load_index(path))


@each_file
@given(edits=EDITS, data=st.data())
def test_a_damaged_pickle(file, edits, data):
    content, _ = _file.read(file)
    name = data.draw(st.sampled_from(sorted(content)))
    old = content.pop(name)
    if isinstance(old, np.ndarray):
        content[name] = np.frombuffer(damaged(old.tobytes(), edits), old.dtype).reshape(old.shape)
    elif data.draw(st.booleans()):
        content[name] = data.draw(
            st.integers(-2, 70) | st.integers() | st.floats() | st.text(max_size=2)
        )
    refused_or_working(lambda: pickle.loads(pickle.dumps(Forged(content))))


def spoiled(value, rng):
    """Yield an entry of a file with damage of each kind."""
    if not isinstance(value, np.ndarray):
        yield from (None, -1, 0, 1, 2**31, 2**70, 1e-300, 1e308, "x", [])
        return
    yield from (value[:-1], value[..., :1], value.reshape(-1), np.ones(value.shape, "i2"))
    for share in (0.002, 0.05, 1):
        for byte in (None, 0, 0x7F, 0x80, 0xFF):
            raw = np.frombuffer(value.tobytes(), np.uint8).copy()
            hit = rng.permutation(len(raw))[: int(share * len(raw)) + 1]
            raw[hit] = rng.integers(256, size=len(hit)) if byte is None else byte
            yield raw.view(value.dtype).reshape(value.shape)


def use_in_every_way(index, path):
    Q = np.random.default_rng(0).uniform(-1, 1, (40, index.n_features))
    some = index.ids[:3]
    for use in (
        lambda: index.query(Q[0], 3),
        lambda: index.query(Q, 5),
        lambda: index.query(Q, len(index)),
        lambda: index.query(k=2),
        lambda: index.query(Q, 2, where=some),
        lambda: index.query(Q, 2, where=np.ones(min(index.next_id, 1000), bool)),
        lambda: index.query_radius(Q, 3),
        lambda: index.query_pairs(0.5),
        lambda: index.get(some),
        lambda: index.delete(some[:1]),
        lambda: index.insert(Q[:2]),
        lambda: index.upsert(Q[:2], some[1:]),
        lambda: index.query(Q, 5),
        lambda: index.save(path),
        lambda: index.delete(index.ids[::2]),
        lambda: index.query(Q, 5),
    ):
        with suppress(ValueError):
            result = use()
            if hasattr(result, "indices") and hasattr(result, "distances"):
                assert np.isin(result.indices, np.append(index.ids, -1)).all()


def open_unverified(path):
    for mmap in (False, True):
        try:
            index = load_index(path, mmap=mmap, verify=False)
        except ValueError:
            continue
        with np.errstate(all="ignore"):
            use_in_every_way(index, path.with_name("saved again"))


@each_file
@given(edits=EDITS)
@settings(max_examples=settings().max_examples // 3)
def test_unverified_bytes_anywhere(file, edits, tmp_path_factory):
    path = tmp_path_factory.mktemp("bytes") / "index"
    path.write_bytes(damaged(file.read_bytes(), edits))
    open_unverified(path)


@pytest.mark.parametrize("name", FRESH)
def test_unverified_damage_never_crashes(name, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    path, rng = tmp_path / "index", np.random.default_rng(0)
    FRESH[name]().save(path)
    sections = _file.read(path)
    for section in sections:
        for key, value in section.items():
            for section[key] in spoiled(value, rng):
                _file.write(path, *sections)
                open_unverified(path)
            section[key] = value
