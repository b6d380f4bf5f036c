"""Child processes with deadlines, and what /proc says about them."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

Command = Sequence[str | Path]

PATIENCE_S = 600


class BenchmarkError(Exception):
    """A measurement could not be made, or cannot be trusted."""


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Process:
    """A child that is killed on leaving its `with` block. Its output can be read while it runs."""

    def __init__(self, command: Command, variables: Mapping[str, str] | None = None) -> None:
        self._line = shlex.join(map(str, command))
        # The files append, so that the lines of several ranks cannot overwrite each other.
        self._out, self._err = (tempfile.TemporaryFile("ab+") for _ in range(2))  # noqa: SIM115
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,  # The pipe's end tells the child that this process has died.
            stdout=self._out,
            stderr=self._err,
            env={**os.environ, "OMP_NUM_THREADS": "1", **(variables or {})},
        )
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.kill()
        self._child.communicate()
        self._out.close()
        self._err.close()

    def output(self) -> str:
        """Returns the whole lines that the child has printed so far."""
        text = _contents(self._out.fileno())
        return text[: text.rfind("\n") + 1]

    def ended(self) -> bool:
        """Whether the child has ended. Raises if it has failed."""
        if status := self._child.poll():
            raise self._error(f"exited with status {status}")
        return status is not None

    def wait_until(self, condition: Callable[[], bool], period_s: float = 0.05) -> None:
        """Raises where the process ends, or time runs out, before the condition comes true."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            ended = self.ended()
            if condition():
                return
            if ended:
                raise self._error("ended early")
            if time.monotonic() > deadline:
                raise self._error(f"took more than {PATIENCE_S} s")
            time.sleep(period_s)

    def finish(self, period_s: float = 0.05) -> str:
        self.wait_until(self.ended, period_s)
        return self.output()

    def _error(self, what: str) -> BenchmarkError:
        return BenchmarkError(f"`{self._line}` {what}\n{_contents(self._err.fileno())[-4000:]}")


def _contents(descriptor: int) -> str:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


def run(
    command: Command, variables: Mapping[str, str] | None = None, period_s: float = 0.05
) -> str:
    """Returns the command's output. Its end may be noticed up to `period_s` late."""
    with Process(command, variables) as process:
        return process.finish(period_s)


def _stat(pid: int) -> list[str]:
    """Returns the fields of /proc/PID/stat that follow the name."""
    return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()


def _descendants(root: int) -> Iterator[int]:
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # The process has just ended.
            children.setdefault(int(_stat(int(entry.name))[1]), []).append(int(entry.name))
    pending = [root]
    while pending:
        found = children.get(pending.pop(), [])
        pending += found
        yield from found


def by_subcommand(root: int) -> dict[str, list[int]]:
    """Groups the processes below `root` by their first argument, such as "relay"."""
    found: dict[str, list[int]] = {}
    for pid in _descendants(root):
        with suppress(OSError, IndexError):
            words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
            found.setdefault(words[1], []).append(pid)
    return found


def cpu_seconds(pid: int) -> float:
    user, system = _stat(pid)[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def cpu_seconds_by_thread(pid: int) -> dict[int, float]:
    seconds = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        # gRPC's idle threads end at any time.
        with suppress(FileNotFoundError, ProcessLookupError):
            seconds[int(thread.name)] = int((thread / "schedstat").read_text().split()[0]) / 1e9
    return seconds


def idle_seconds() -> float:
    """Sums idle time over all processors, including what a hypervisor has taken from them."""
    fields = Path("/proc/stat").read_text().split(maxsplit=9)
    return sum(int(fields[index]) for index in (4, 5, 8)) / os.sysconf("SC_CLK_TCK")


def _status_bytes(pid: int, field: str) -> int:
    """Returns a size from /proc/PID/status, or 0 if the process has ended."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) * 1024
    return 0


def peak_memory(pid: int) -> int:
    return _status_bytes(pid, "VmHWM")


def resident_memory(pid: int) -> int:
    return _status_bytes(pid, "VmRSS")


def open_descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))
