"""The inference host's end of a feed. A daemon receives each version, and all readers share it."""

from __future__ import annotations

import fcntl
import math
import os
import secrets
import struct
import subprocess
import time
import warnings
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from banyan import _keeper
from banyan._errors import BanyanError, InvalidArgumentError, TimedOutError
from banyan._feed import require_scheduler
from banyan._keywords import Options
from banyan._options import PROGRAM, Settings
from banyan._renames import Renames
from banyan._rendezvous import digest, polls, private_folder
from banyan._selector import Select, Selector
from banyan._version import Version

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def _is_confirmed(file: Path) -> bool:
    """Whether a live daemon has locked the file as confirmed. An earlier run may have left it."""
    question = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    with file.open("rb") as opened:
        answer = fcntl.fcntl(opened, fcntl.F_OFD_GETLK, question)
    return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)


class Subscriber:
    """Receives the weights that a `Publisher` sends to the named feed. Use one thread at a time."""

    def __init__(
        self,
        feed: str,
        *,
        select: Select | None = None,
        staging: str | os.PathLike[str] = "/dev/shm",
        token: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        """A daemon receives versions into `staging` for the whole host, and needs room for two.

        The options of the host's first subscriber count. `select(name, shape)` returns the slices
        of a tensor to receive, or None to skip it. It runs on another thread, with its own daemon.
        """
        if select is not None and not callable(select):
            raise InvalidArgumentError(f"select must be a function, not {select!r}")
        self._settings = Settings.of(options) | {"job": feed, "token": token}
        require_scheduler(self._settings)
        own = [secrets.token_hex(8)] if select else []
        name = digest(self._settings.text("scheduler"), self._settings.node, feed, *own)
        self._folder = Path(staging).absolute() / f"banyan-{os.getuid()}-{name}"
        self._renames = Renames(self._folder / "stage")
        self._seen = ""
        self._ask_for_reason_at = 0.0  # `receive` warns of the reason only once.
        self._last: Version | None = None  # This reference keeps `receive().path` valid.
        self._lock: IO[str] | None = self._enter()
        self._selector = Selector(select, self._folder) if select else None
        if self._selector:
            weakref.finalize(self, self._selector.stop)
        self._see_to_daemon()

    def poll(self) -> Version | None:
        """Returns the newest version at once, or None if none is new. Older ones are skipped."""
        if self._lock is None:
            raise InvalidArgumentError("the subscriber has been closed")
        if self._selector and self._selector.error:
            raise self._selector.error
        stage = self._folder / "stage"
        with suppress(FileNotFoundError):  # There is no version yet, or it is being replaced.
            name = (stage / "current").readlink().parts[0]
            if name != self._seen and _is_confirmed(stage / name / "version.json"):
                version = Version(stage / name, self._folder, self._last)
                self._seen, self._last = name, version
                _keeper.sweep_versions(self._folder)
                return version
        self._see_to_daemon()
        return None

    def receive(self, timeout: float | None = None) -> Version:
        """Waits for a new version, for `timeout` seconds or else as long as the option says."""
        seconds = self._settings.timeout if timeout is None else timeout
        for _ in polls(seconds, self._renames.wait):
            if (version := self.poll()) is not None:
                return version
            if time.monotonic() < self._ask_for_reason_at:
                continue
            reason = self._wait_reason()
            self._ask_for_reason_at = math.inf if reason else time.monotonic() + 0.5
            if reason:
                warnings.warn(reason, RuntimeWarning, stacklevel=2)
        silence = f"feed {self._settings.job!r} had no new version for {seconds:g} s"
        raise TimedOutError(f"{silence}: {reason}" if (reason := self._wait_reason()) else silence)

    def close(self) -> None:
        """Unsubscribes. After the host's last subscriber, the daemon ends and removes its files."""
        if self._lock is not None:
            self._lock.close()
        if self._selector:
            self._selector.stop()
        self._lock = self._last = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _wait_reason(self) -> str:
        """Returns the daemon's last log line, if that says that it cannot reach the scheduler."""
        with suppress(OSError):
            last = (self._folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            if (start := last.find("waiting for the scheduler")) >= 0:
                return f"this host's subscriber is {last[start:]}"
        return ""

    def _enter(self) -> IO[str]:
        """Takes a reader's lock, and retries while an earlier keeper is removing the folder."""
        for _ in polls(self._settings.timeout):
            with suppress(FileNotFoundError):
                path = private_folder(self._folder) / "readers"
                lock = path.open("a")
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    if os.fstat(lock.fileno()).st_nlink > 0:
                        return lock
                lock.close()
        raise TimedOutError(f"another process keeps {self._folder} locked")

    def _see_to_daemon(self) -> None:
        with (self._folder / "keeper").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            error = self._folder / "error"
            if error.exists():
                message = error.read_text(errors="replace").strip()
                error.unlink()
                # An empty file means that the daemon had no room to write its error.
                raise BanyanError(message or f"{self._folder.parent} is full")
            orders = {
                "keeps": "stage",
                "program": PROGRAM,
                "folder": str(self._folder),
                "selects": self._selector is not None,
                "variables": self._settings.as_variables(),
            }
            # The keeper inherits the lock, and holds on to none of this process's output.
            quiet = subprocess.DEVNULL
            _keeper.start(orders, pass_fds=[lock.fileno()], stdout=quiet, stderr=quiet)
