"""Running a snippet in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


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
