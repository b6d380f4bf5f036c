"""Wakes a waiting reader as soon as a file is renamed into a folder."""

import ctypes
import os
import select
import time
import weakref
from contextlib import suppress
from pathlib import Path

_IN_MOVED_TO = 0x80
_libc = ctypes.CDLL(None)


class Renames:
    """Renames uses inotify. Until the folder exists, or with no watch to spare, it only sleeps."""

    def __init__(self, folder: Path) -> None:
        self._folder = os.fsencode(folder)
        self._events = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._watches = False
        if self._events >= 0:
            weakref.finalize(self, os.close, self._events)

    def wait(self, seconds: float) -> None:
        """Waits for a rename. It may return early, so the caller must check again."""
        if not self._watches:
            self._watches = _libc.inotify_add_watch(self._events, self._folder, _IN_MOVED_TO) >= 0
            if not self._watches:
                time.sleep(seconds)
            return
        waiting = select.poll()
        waiting.register(self._events, select.POLLIN)
        waiting.poll(1000 * seconds)
        with suppress(BlockingIOError):
            os.read(self._events, 1 << 16)
