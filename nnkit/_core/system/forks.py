"""Forks, which Windows does not have."""

import os
import sys
from collections.abc import Callable


def around_fork(**actions: Callable[[], object]) -> None:
    """Run these actions, named as for `os.register_at_fork`, at every fork from now on."""
    if sys.platform != "win32":
        os.register_at_fork(**actions)
