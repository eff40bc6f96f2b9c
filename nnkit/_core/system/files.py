"""Replacing a file whole or not at all."""

import errno
import os
import secrets
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    from nnkit._core.system import windows


def replace_file(path: str | os.PathLike[str], blocks: Iterable[bytes | memoryview]) -> None:
    """Write the blocks under a temporary name, and then rename it.

    The old file is never written to, so a map of it stays valid, and may be what is being written.
    """
    try:
        _replace(Path(path).resolve(), blocks)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, blocks: Iterable[bytes | memoryview]) -> None:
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
                if sys.platform == "win32":
                    windows.copy_permissions(target, temporary)
                else:
                    os.fchmod(file.fileno(), target.stat().st_mode & 0o777)
            for block in blocks:
                file.write(block)
            file.flush()
            os.fsync(file.fileno())
        try:
            temporary.replace(target)
        except PermissionError as error:
            if sys.platform == "win32":  # which says only that access is denied
                error.strerror = "Windows cannot replace a file that is open or mapped"
            raise
    finally:
        temporary.unlink(missing_ok=True)
    with suppress(PermissionError):  # on Windows, or if the folder may be written but not read
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
