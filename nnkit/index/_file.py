"""The container that indexes are saved in: named values and arrays. docs/format.md defines it."""

import json
import math
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from nnkit._core.runtime.team import aligned_zeros
from nnkit._core.system.files import replace_file
from nnkit._core.system.limits import require_memory
from nnkit._engines.protocol import State

VERSION = 2

_MAGIC = b"\x89NNKIT\r\n"
# The magic, the version, and the lengths of the header and of the arrays.
_PREFIX = struct.Struct("<8sIQQ")
_CHECKSUM = struct.Struct("<I")
_HEADER_START = _PREFIX.size + _CHECKSUM.size
_ALIGNMENT = 64
_DTYPES = ("<f2", "<f4", "<f8", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8", "|b1")
# Arrays pass in blocks of this size, which stay in cache for their checksum and let Ctrl-C in.
_BLOCK_BYTES = 1 << 20

_Bytes: TypeAlias = bytes | memoryview


class _Entry(NamedTuple):
    """Where an array lies in a file, and the section that it belongs to."""

    section: State
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    padding: int
    start: int
    n_bytes: int


def write(path: str | os.PathLike[str], content: State, layout: State) -> None:
    """Write an index's logical content and its cached layout, a block at a time."""
    replace_file(path, _file_blocks(content, layout))


def _file_blocks(content: State, layout: State) -> Iterator[_Bytes]:
    arrays = [x for x in (*content.values(), *layout.values()) if isinstance(x, np.ndarray)]
    described = _described(content) | {"layout": _described(layout)}
    header = json.dumps(described, allow_nan=False).encode()
    yield from _summed([_PREFIX.pack(_MAGIC, VERSION, len(header), sum(x.nbytes for x in arrays))])
    yield from _summed([header])
    position = _HEADER_START + len(header) + _CHECKSUM.size
    for array in arrays:
        padding = -position % _ALIGNMENT
        yield from _summed(_array_blocks(array, padding))
        position += padding + array.nbytes + _CHECKSUM.size


def _described(section: State) -> State:
    values, arrays = {}, []
    for name, item in section.items():
        if not isinstance(item, np.ndarray):
            values[name] = item
        elif (dtype := item.dtype.newbyteorder("<").str) in _DTYPES:
            arrays.append([name, dtype, item.shape])
        else:
            raise TypeError(f"A file cannot hold {name!r}, which has dtype {item.dtype}.")
    return {"values": values, "arrays": arrays}


def _array_blocks(array: Any, padding: int) -> Iterator[_Bytes]:
    yield bytes(padding)
    if array.nbytes:
        rows = array.reshape(1) if array.ndim == 0 else array
        step, dtype = max(_BLOCK_BYTES * len(rows) // rows.nbytes, 1), rows.dtype.newbyteorder("<")
        for first in range(0, len(rows), step):
            yield _bytes_of(np.ascontiguousarray(rows[first : first + step], dtype))


def _summed(blocks: Iterable[_Bytes]) -> Iterator[_Bytes]:
    """Yield a part's blocks, and then its checksum."""
    checksum = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
        yield block
    yield _CHECKSUM.pack(checksum)


def _bytes_of(array: Any) -> memoryview:
    return memoryview(array.reshape(-1).view(np.uint8))


def read(
    path: str | os.PathLike[str],
    *,
    maps: Callable[[State], bool] | None = None,
    verify: bool = True,
) -> tuple[State, State]:
    """Return what `write` was given, or raise a ValueError that says what is wrong.

    `maps` is shown the content, with blank arrays. If it agrees, and the file's version aligns the
    arrays, they are read-only views of the file. Unless `verify`, their checksums are not checked.
    """
    # The buffer is small, since arrays go past it or are skipped.
    with cast(BufferedReader, Path(path).open("rb", buffering=4096)) as file:
        size = os.fstat(file.fileno()).st_size
        version, header_bytes, array_bytes = _read_prefix(file, size)
        header = _read_checked(file, header_bytes)
        try:
            content, layout, entries, end = _parse(header, version, array_bytes)
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: its header is invalid ({error}).") from None
        _require_size(file, size, end)
        if size > end:
            raise ValueError(f"{path} is damaged: it has {size - end:,} bytes too many.")

        whole = None
        if version > 1 and maps and maps(content):
            whole = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
            file.seek(0, os.SEEK_END)  # Drops the buffer: on Windows, mapping rewinds the file.
        else:
            advice = "A BruteForce or an IVFIndex can stay on disk, with mmap=True."
            require_memory(array_bytes, f"The index in {path}", advice)
        for entry in entries:
            array = _read_array(file, entry, whole, verify)
            entry.section[entry.name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return content, layout


def _read_prefix(file: BufferedReader, size: int) -> tuple[int, int, int]:
    """Return the version, and the bytes in the header and in the arrays."""
    if not _MAGIC.startswith(file.read(len(_MAGIC))):
        raise ValueError(f"{file.name} is not an nnkit index.")
    least = _HEADER_START + _CHECKSUM.size
    _require_size(file, size, least)
    file.seek(0)
    _, version, header_bytes, array_bytes = _PREFIX.unpack(_read_checked(file, _PREFIX.size))
    if version > VERSION:
        raise ValueError(
            f"{file.name} has format version {version}, which is newer than this nnkit's, "
            f"{VERSION}. Upgrade nnkit."
        )
    _require_size(file, size, least + header_bytes + array_bytes)
    return version, header_bytes, array_bytes


def _parse(header: bytes, version: int, array_bytes: int) -> tuple[State, State, list[_Entry], int]:
    """Return the values of the content and of the layout, their arrays' places, and the end."""
    parsed, entries = json.loads(header), []
    cached = parsed["layout"] if version > 1 else {"values": {}, "arrays": []}
    alignment = _ALIGNMENT if version > 1 else 1
    content, layout = dict(parsed["values"]), dict(cached["values"])
    position = _HEADER_START + len(header) + _CHECKSUM.size
    for section, listing in ((content, parsed["arrays"]), (layout, cached["arrays"])):
        for name, dtype, shape in listing:
            if dtype not in _DTYPES or name in section or not all(type(n) is int for n in shape):
                raise ValueError(f"bad array {name!r}")
            # It takes no memory, and NumPy refuses any shape that it cannot hold.
            section[name] = blank = np.broadcast_to(np.zeros((), dtype), shape)
            padding, n_bytes = -position % alignment, math.prod(shape) * blank.itemsize
            start = position + padding
            entries.append(_Entry(section, name, blank.dtype, blank.shape, padding, start, n_bytes))
            position = start + n_bytes + _CHECKSUM.size
    if sum(entry.n_bytes for entry in entries) != array_bytes:
        raise ValueError("the arrays' sizes do not add up")
    return content, layout, entries, position


def _read_array(file: BufferedReader, entry: _Entry, whole: mmap.mmap | None, verify: bool) -> Any:
    """Return a view of the `whole` file if that is mapped, or else an array in new memory."""
    if whole is None:
        raw = aligned_zeros(entry.n_bytes, np.uint8)
    else:
        raw = np.frombuffer(whole, np.uint8, entry.n_bytes, entry.start)
    if whole is None or verify:
        file.seek(entry.start - entry.padding)
        checksum = zlib.crc32(file.read(entry.padding))
        # Checking through the map would leave every page of it counted against this process.
        scratch = np.empty(min(_BLOCK_BYTES, entry.n_bytes), np.uint8)
        for first in range(0, entry.n_bytes, _BLOCK_BYTES):
            block = (raw[first:] if whole is None else scratch).data
            block = block[: min(_BLOCK_BYTES, entry.n_bytes - first)]
            file.readinto(block)
            checksum = zlib.crc32(block, checksum) if verify else 0
        if verify:
            _require_checksum(file, checksum)
    return raw.view(entry.dtype).reshape(entry.shape)


def _read_checked(file: BufferedReader, n_bytes: int) -> bytes:
    part = file.read(n_bytes)
    _require_checksum(file, zlib.crc32(part))
    return part


def _require_checksum(file: BufferedReader, checksum: int) -> None:
    if file.read(_CHECKSUM.size) != _CHECKSUM.pack(checksum):
        raise ValueError(f"{file.name} is damaged: a checksum does not match.")


def _require_size(file: BufferedReader, size: int, least: int) -> None:
    if size < least:
        raise ValueError(f"{file.name} is truncated: it has {size:,} bytes of at least {least:,}.")
