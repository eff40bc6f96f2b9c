"""Running a snippet in a fresh interpreter, perhaps interrupted or short of memory."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

WINDOWS = sys.platform == "win32"
# The address sanitizer reserves terabytes, so it cannot run under a limit on memory.
SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")


def run_python(code, *, check=True, **environment):
    # -P keeps the working directory, which may be the unbuilt source tree, off the path.
    result = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parent), **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def ctrl_c_after(seconds):
    """Raise a KeyboardInterrupt in the main thread, as the keys would."""
    if WINDOWS:  # It has no alarms. A thread is coarser, since it needs the GIL.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]).start()
    else:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, seconds)


def limit_memory(n_bytes):
    """Let this process allocate only so much more, or with None as much as it likes."""
    import resource

    limit = most = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if n_bytes is not None:  # or else there may be no room to read a file
        status = Path("/proc/self/status").read_text()
        limit = 1024 * int(re.search(r"VmData:\s*(\d+)", status)[1]) + n_bytes
    resource.setrlimit(resource.RLIMIT_DATA, (limit, most))
