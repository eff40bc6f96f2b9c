"""Forks, which Windows does not have."""

import os
import sys
from collections.abc import Callable


def after_fork(action: Callable[[], object]) -> None:
    """Run `action` in every child that is forked from now on."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)
