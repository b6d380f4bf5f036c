"""Work at the interpreter's exit, on which the exit status depends."""

import atexit
import logging
import os
import sys
from collections.abc import Callable

_duties: list[Callable[[bool], bool]] = []


def at_exit(duty: Callable[[bool], bool]) -> None:
    """It is told whether the program has raised, and returns false where state has been lost."""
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
