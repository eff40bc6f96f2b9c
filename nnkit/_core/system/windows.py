"""What Python's own modules cannot ask of Windows."""

import ctypes
import sys
from pathlib import Path

if sys.platform == "win32":
    _ACCESS_LIST = 4  # DACL_SECURITY_INFORMATION

    class _MemoryStatus(ctypes.Structure):
        _fields_ = (
            ("size", ctypes.c_uint32),
            ("load", ctypes.c_uint32),
            ("total", ctypes.c_uint64),
            ("available", ctypes.c_uint64),
            ("others", ctypes.c_uint64 * 5),
        )

    def available_memory() -> int:
        """Return the bytes of physical memory that are free, or hold only cached files."""
        status = _MemoryStatus(size=ctypes.sizeof(_MemoryStatus))
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status)):
            raise ctypes.WinError()
        return int(status.available)

    def copy_permissions(source: Path, target: Path) -> None:
        """Give `target` the access list of `source`, if its file system keeps one."""
        security, size = ctypes.windll.advapi32, ctypes.c_uint32()
        read, write = security.GetFileSecurityW, security.SetFileSecurityW
        read(str(source), _ACCESS_LIST, None, 0, ctypes.byref(size))
        descriptor = ctypes.create_string_buffer(size.value)
        if size.value and not (
            read(str(source), _ACCESS_LIST, descriptor, size, ctypes.byref(size))
            and write(str(target), _ACCESS_LIST, descriptor)
        ):
            raise ctypes.WinError()
