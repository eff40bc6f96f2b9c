"""Damage that gets past the checksums is refused, or leaves an index that works."""

import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkit import load_index
from nnkit.index import _file, _loading

FILES = sorted((Path(__file__).parents[1] / "index" / "saved").iterdir())
each_file = pytest.mark.parametrize("file", FILES, ids=lambda path: path.stem)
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
        assert sorted(found.indices) == index.ids.tolist()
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
