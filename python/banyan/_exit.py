"""Runs cleanups at the interpreter's exit, and sets the exit status to 1 if one fails."""

import atexit
import logging
import os
import sys
from collections.abc import Callable

_duties: list[Callable[[bool], bool]] = []


def at_exit(duty: Callable[[bool], bool]) -> None:
    """Registers `duty`, which is told if the program raised and returns false if state is lost."""
    _duties.append(duty)


@atexit.register
def _run() -> None:
    failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    safe = [duty(failed) for duty in _duties]
    if not all(safe):
        # Nothing gentler changes the exit status from here.
        logging.shutdown()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
