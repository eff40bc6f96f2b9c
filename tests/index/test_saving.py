import copy
import os
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, distances
from process import WINDOWS, run_python
from samples import METRICS, curved_sheet

from nnkit import BruteForce, IVFIndex, KDTree, LSHIndex, knn, load_index
from nnkit.index import _file

SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def path(tmp_path):
    index = KDTree(np.arange(12.0).reshape(6, 2))
    index.delete(2)
    index.save(tmp_path / "index")
    return tmp_path / "index"


def through_a_file(index, tmp_path):
    index.save(str(tmp_path / "index"))
    return load_index(tmp_path / "index")


@pytest.mark.parametrize(("metric", "p"), [*METRICS, ("minkowski", np.inf)])
@pytest.mark.parametrize("index_type", [BruteForce, KDTree])
def test_round_trips(index_type, metric, p, tmp_path):
    X = np.random.default_rng(0).uniform(-1, 1, (300, 2)).astype(np.float32)
    X[9] = 0
    index = index_type(pd.DataFrame(X[:250], columns=["a", "b"]), metric=metric, p=p)
    index.insert(X[250:])
    index.delete([0, 5, 299])
    expected = index.query(X, 4)
    copies = [pickle.loads(pickle.dumps(index)), copy.deepcopy(index), copy.copy(index)]
    for other in (through_a_file(index, tmp_path), *copies):
        assert type(other) is index_type
        assert_same(other.query(X, 4), expected)
        assert other.insert(X[0]).tolist() == [300]
        other.delete(1)
        with pytest.raises(ValueError, match="columns"):
            other.query(pd.DataFrame(X, columns=["b", "a"]))
    assert_same(index.query(X, 4), expected)


@pytest.mark.parametrize("index_type", [BruteForce, IVFIndex, KDTree, LSHIndex])
def test_an_emptied_index_keeps_its_next_id(index_type, tmp_path):
    index = index_type(np.eye(3))
    index.delete(index.ids)
    assert through_a_file(index, tmp_path).insert([1, 2, 3]).tolist() == [3]


def test_version_1_files_open():
    tree = load_index(SAVED / "v1_kd_tree.nnkit")
    assert (type(tree), tree.metric, tree.next_id) == (KDTree, "geo_km", 3)
    found = tree.query([50.85, 4.35], 2)
    assert found.indices.tolist() == [2, 0]
    expected = distances([[50.85, 4.35]], [[48.86, 2.35], [51.51, -0.13]], "geo_km")
    np.testing.assert_allclose(found.distances, expected[0], 1e-12)

    scan = load_index(SAVED / "v1_brute_force.nnkit")
    assert scan.query([0, 0], 2).distances.tolist() == pytest.approx([1, 91 ** (1 / 3)])

    directions = load_index(SAVED / "v1_sparse.nnkit")
    assert directions.query([0, 0, 2], 3).distances.tolist() == pytest.approx([0.2, 1, 1])

    hashed = load_index(SAVED / "v1_lsh.nnkit")
    X = np.arange(400).reshape(100, 4) ** 2 % 101
    assert (hashed.n_tables, hashed.n_bits, hashed.recall) == (4, 5, 0.75)
    assert_same(hashed.query(X, 100), knn(X, X, k=100))


@pytest.mark.parametrize("mmap", [False, True])
def test_version_2_files_open(mmap):
    X = np.arange(400).reshape(100, 4) ** 2 % 101
    scan = load_index(SAVED / "v2_brute_force.nnkit", mmap=mmap)
    assert (type(scan), scan.metric, scan.next_id) == (BruteForce, "cosine", 2**40 + 1)
    assert_same([scan.ids, scan.get(scan.ids)], [np.array([7, 2**40, 3]), np.float32(X[:3])])
    found = scan.query(X[2], 3)
    assert found.indices.tolist() == [3, 2**40, 7]
    np.testing.assert_allclose(found.distances, distances(X[2:3], X[2::-1], "cosine")[0], 0, 1e-15)

    tree = load_index(SAVED / "v2_kd_tree.nnkit", mmap=mmap)
    assert (type(tree), tree.metric, tree.next_id) == (KDTree, "geo_km", 3)
    assert tree.get(tree.query([50.85, 4.35]).indices).tolist() == [[48.86, 2.35]]

    rows = load_index(SAVED / "v2_sparse.nnkit", mmap=mmap)
    assert rows.get([4, 9]).toarray().tolist() == [[1, 0, 0], [0, 3, 4]]

    hashed = load_index(SAVED / "v2_lsh.nnkit", mmap=mmap)
    assert (hashed.n_tables, hashed.n_bits, hashed.recall) == (4, 5, 0.75)
    assert_same(hashed.query(X, 100), knn(X, X, k=100))


@pytest.mark.parametrize("mmap", [False, True])
def test_a_version_2_file_with_cells_and_no_layout_opens(mmap):
    X = (np.arange(1200).reshape(400, 3) ** 3 % 1009 % 256).astype(np.uint8)
    assert _file.read(SAVED / "v2_ivf.nnkit")[1] == {}
    index = load_index(SAVED / "v2_ivf.nnkit", mmap=mmap)
    assert type(index) is IVFIndex
    assert 0.8 <= index.recall < 1
    assert_same([index.get(index.ids)], [X])
    assert index.measure_recall(X + 0.5) >= 0.8


def test_every_flipped_bit_is_caught(path):
    whole = path.read_bytes()
    for bit in range(8 * len(whole)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged" if bit >= 64 else "not an nnkit index"):
            load_index(path)


def test_every_truncation_is_caught(path):
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="is truncated"):
            load_index(path)
    path.write_bytes(whole + b"\n")
    with pytest.raises(ValueError, match="1 bytes too many"):
        load_index(path)


def test_foreign_and_newer_files(path):
    whole = path.read_bytes()
    prefix = whole[:8] + struct.pack("<I", 3) + whole[12:28]
    path.write_bytes(prefix + struct.pack("<I", zlib.crc32(prefix)) + whole[32:])
    with pytest.raises(ValueError, match="version 3, which is newer"):
        load_index(path)
    path.write_bytes(pickle.dumps([1, 2, 3]))
    with pytest.raises(ValueError, match="not an nnkit index"):
        load_index(path)


def wrong_values(value):
    yield from (None, -1, 0, 3, 2**70, 1e308, "x", [[]], np.zeros(0), np.zeros((2, 2), np.int64))
    if isinstance(value, np.ndarray):
        yield from (value[:-1], value[..., :1], value[::-1], -value, value.astype("f4"))
        yield np.full_like(value, np.nan if value.dtype.kind == "f" else np.iinfo(value.dtype).max)


@pytest.mark.parametrize("name", sorted(file.stem for file in SAVED.iterdir()))
@pytest.mark.filterwarnings("ignore:The truth value of an empty array")  # before NumPy 2.2
def test_wrong_content_under_right_checksums_is_refused_or_harmless(name, tmp_path):
    content, refused = _file.read(SAVED / f"{name}.nnkit")[0], set()
    for key, value in content.items():
        for wrong in wrong_values(value):
            _file.write(tmp_path / "index", {**content, key: wrong}, {})
            try:
                index = load_index(tmp_path / "index")
            except ValueError:
                refused.add(key)
                continue
            index.insert(np.ones(index.n_features))
            assert np.isin(index.query(np.zeros(index.n_features), 2).indices, index.ids).all()
    assert refused == set(content)


def test_a_saved_hashing_stays_valid_as_the_index_shrinks():
    index = LSHIndex(curved_sheet(40_000), random_state=0)
    for _ in range(5):
        index.delete(index.ids[::6])
        index = copy.copy(index)
    assert len(index) < 17_000


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        BruteForce(np.eye(2)).save(path)
    assert len(load_index(path)) == 5
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(WINDOWS, reason="its permissions are access lists")
def test_saving_again_keeps_a_private_file_private(path):
    path.chmod(0o600)
    BruteForce(np.eye(2)).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_read_only_file_is_not_replaced():
    run_python("""
        import os, pathlib, re, tempfile, nnkit, pytest
        from process import WINDOWS
        index = nnkit.BruteForce([[0]])
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o777)
            index.save(path := pathlib.Path(folder, "index"))
            path.chmod(0o444)
            WINDOWS or os.seteuid(os.geteuid() or 65534)  # root may write to anything
            with pytest.raises(PermissionError, match=re.escape(repr(str(path)))):
                nnkit.BruteForce([[0], [1]]).save(path)
            WINDOWS or os.seteuid(os.getuid())
            assert len(nnkit.load_index(path)) == 1
    """)


@pytest.mark.parametrize("make", [os.mkdir, lambda path: None, *([] if WINDOWS else [os.mkfifo])])
def test_only_a_file_is_replaced_and_errors_name_the_users_path(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make("target")
    path = "target" if os.path.exists("target") else "target/index"
    with pytest.raises(OSError, match=f": '{path}'$"):
        BruteForce(np.eye(2)).save(path)
    assert not any(entry.is_file() for entry in tmp_path.iterdir())


@pytest.mark.skipif(WINDOWS, reason="it cannot sync a folder")
def test_the_file_and_then_its_folder_are_synced(path, monkeypatch):
    synced = []
    monkeypatch.setattr("os.fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    BruteForce(np.eye(2)).save(path)
    assert synced == [path.stat().st_ino, path.parent.stat().st_ino]
