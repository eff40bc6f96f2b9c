"""The container that indexes are saved in: named values and arrays. docs/format.md defines it."""

import errno
import json
import math
import os
import secrets
import struct
import zlib
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from nnkit._engines.protocol import State

VERSION = 1

_MAGIC = b"\x89NNKIT\r\n"
# The magic, the version, and the lengths of the header and of the arrays.
_PREFIX = struct.Struct("<8sIQQ")
_CHECKSUM = struct.Struct("<I")
_DTYPES = ("<f4", "<f8", "<i8", "|i1")


def write(path: str | os.PathLike[str], content: State) -> None:
    """Write `content` under a temporary name, and then rename it."""
    arrays = {
        name: np.ascontiguousarray(item, item.dtype.newbyteorder("<"))
        for name, item in content.items()
        if isinstance(item, np.ndarray)
    }
    values = {name: item for name, item in content.items() if name not in arrays}
    listing = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    header = json.dumps({"values": values, "arrays": listing}, allow_nan=False).encode()
    prefix = _PREFIX.pack(_MAGIC, VERSION, len(header), sum(a.nbytes for a in arrays.values()))

    try:
        _replace(Path(path).resolve(), [prefix, header, *arrays.values()])
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, parts: list[Any]) -> None:
    # A rename would replace even a read-only file, a pipe or a device, so check the target first.
    if target.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if target.exists():
        if not target.is_file():
            raise OSError(errno.EINVAL, "An index can replace only a regular file")
        os.close(os.open(target, os.O_WRONLY))
    temporary = target.with_name(f".nnkit-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            with suppress(FileNotFoundError):  # a private file stays private
                os.fchmod(file.fileno(), target.stat().st_mode & 0o777)
            for part in map(_bytes_of, parts):
                file.write(part)
                file.write(_CHECKSUM.pack(zlib.crc32(part)))
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    with suppress(PermissionError):  # a folder that may be written but not read
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read(path: str | os.PathLike[str]) -> State:
    """Return what `write` was given, or raise a ValueError that says what is wrong."""
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if not _MAGIC.startswith(file.read(len(_MAGIC))):
            raise ValueError(f"{path} is not an nnkit index.")
        least = _PREFIX.size + 2 * _CHECKSUM.size
        if size < least:
            raise ValueError(f"{path} is truncated: it has only {size} bytes.")
        file.seek(0)
        _, version, header_bytes, array_bytes = _PREFIX.unpack(_part(file, bytearray(_PREFIX.size)))
        if version > VERSION:
            raise ValueError(
                f"{path} has format version {version}, which is newer than this nnkit's, "
                f"{VERSION}. Upgrade nnkit."
            )
        least += header_bytes + array_bytes
        _require_size(path, size, least)

        header = _part(file, bytearray(header_bytes))
        try:
            content, listing = _parse(header, array_bytes)
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: its header is invalid ({error}).") from None
        least += len(listing) * _CHECKSUM.size
        _require_size(path, size, least)
        if size > least:
            raise ValueError(f"{path} is damaged: it has {size - least:,} bytes too many.")
        for name, array in listing.items():
            _part(file, _bytes_of(array))
            content[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return content


def _bytes_of(part: Any) -> memoryview:
    return np.frombuffer(part, np.uint8).data


def _part(file: BufferedReader, buffer: Any) -> Any:
    """Fill a buffer from the file, and verify the checksum that follows."""
    file.readinto(buffer)
    if file.read(_CHECKSUM.size) != _CHECKSUM.pack(zlib.crc32(buffer)):
        raise ValueError(f"{file.name} is damaged: a checksum does not match.")
    return buffer


def _require_size(path: object, size: int, least: int) -> None:
    if size < least:
        raise ValueError(f"{path} is truncated: it has {size:,} bytes of at least {least:,}.")


def _parse(header: bytearray, array_bytes: int) -> tuple[State, State]:
    """Return the values, and unfilled arrays that take no more than `array_bytes` in all."""
    parsed, arrays = json.loads(header), {}
    for name, dtype, shape in parsed["arrays"]:
        if dtype not in _DTYPES or name in arrays or not all(type(n) is int for n in shape):
            raise ValueError(f"bad array {name!r}")
        array_bytes -= math.prod(shape) * np.dtype(dtype).itemsize
        if array_bytes < 0:
            break
        arrays[name] = np.empty(shape, dtype)
    if array_bytes != 0:
        raise ValueError("the arrays' sizes do not add up")
    return dict(parsed["values"]), arrays
