"""Translates one family's Cython modules to C, for `meson.build`.

    python translate.py DEPFILE SOURCE.pyx ... OPTION ...

One process takes them all, because starting Cython costs more than translating a module. The C
files are written beside the depfile.
"""

import gc
import os
import sys
from pathlib import Path

from Cython.Compiler.Main import main


def translate(source: Path, target: Path, options: list[str]) -> str:
    """Write the C file, and return its rule for the depfile."""
    earlier = (target.read_bytes(), target.stat()) if target.exists() else None
    sys.argv = ["cython", "--depfile", *options, str(source), "--output-file", str(target)]
    main(command_line=True)
    if earlier and earlier[0] == target.read_bytes():  # so it need not be compiled again
        os.utime(target, ns=(earlier[1].st_atime_ns, earlier[1].st_mtime_ns))
    return Path(f"{target}.dep").read_text(encoding="utf-8")


if __name__ == "__main__":
    gc.set_threshold(1_000_000)  # at the default, collecting takes a fifth of the time
    depfile = Path(sys.argv[1])
    sources = [Path(word) for word in sys.argv[2:] if word.endswith(".pyx")]
    options = sys.argv[2 + len(sources) :]
    rules = [translate(x, depfile.with_suffix(f".{x.stem}.c"), options) for x in sources]
    depfile.write_text("".join(rules), encoding="utf-8")
