"""The keeper runs daemons for processes that may die first, and ends them when nobody needs them.

It is a separate program in a session of its own, and imports nothing of Banyan. It reads its
configuration, the `orders`, as JSON on standard input.
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

_PERIOD_S = 0.02
_TIME_TO_START_S = 60
_MAX_RESTARTS = 10  # A scheduler that is killed is restarted at most this often.

_stopping = Event()
_disowned = Event()  # The owner lives, but no longer needs the daemons.


def start(orders: dict[str, Any], **arguments: Any) -> "subprocess.Popen[str]":
    command = [sys.executable, "-I", "-S", __file__]
    keeper = subprocess.Popen(
        command, stdin=subprocess.PIPE, text=True, start_new_session=True, **arguments
    )
    assert keeper.stdin is not None
    with keeper.stdin:
        json.dump(orders, keeper.stdin)
    Thread(target=keeper.wait, daemon=True).start()
    return keeper


def start_daemons(orders: dict[str, Any]) -> tuple[list[int] | None, dict[str, str]]:
    """Returns the keeper's identity, and its answer, which has a `scheduler` or an `error`."""
    keeper = start(orders, stdout=subprocess.PIPE)
    assert keeper.stdout is not None
    with keeper.stdout:
        answer = json.loads(keeper.stdout.readline() or '{"error": "their keeper died"}')
    return identify(keeper.pid), answer


def identify(pid: int) -> list[int] | None:
    """Returns a process's id, its parent's id and its start time, or None if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else [pid, int(fields[1]), int(fields[19])]


def lives(process: list[int]) -> bool:
    now = identify(process[0])
    return now is not None and now[2] == process[2]


def disown(keeper: list[int]) -> None:
    if lives(keeper):
        with suppress(ProcessLookupError):
            os.kill(keeper[0], signal.SIGUSR1)


def _await(condition: Callable[[], bool]) -> None:
    while not condition() and not _stopping.wait(_PERIOD_S):
        pass


def _stop(daemon: "subprocess.Popen[Any]", patience: float) -> None:
    daemon.terminate()
    try:
        daemon.wait(patience)
    except subprocess.TimeoutExpired:
        daemon.kill()
        daemon.wait()


def _warn(text: str) -> None:
    print(f"banyan: {text}", file=sys.stderr, flush=True)


def _start_daemon(
    daemons: "list[subprocess.Popen[str]]", command: list[str], variables: dict[str, str]
) -> None:
    """Returns once the daemon has logged its start, and then forwards its warnings and errors."""
    daemon = subprocess.Popen(
        command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    daemons.append(daemon)
    started = Event()
    earlier: list[str] = []

    def read() -> None:
        assert daemon.stderr is not None
        for line in daemon.stderr:
            if started.is_set():
                if command[1] == "server" or "warning: " in line:
                    print(line, end="", file=sys.stderr, flush=True)
            elif "listening on " in line or "serving job " in line:
                started.set()
            else:
                earlier.append(line.strip())

    reader = Thread(target=read)
    reader.start()
    deadline = time.monotonic() + _TIME_TO_START_S
    while not started.wait(0.002):
        if not reader.is_alive() or _stopping.is_set() or time.monotonic() > deadline:
            raise ChildProcessError("; ".join(earlier) or f"the {command[1]} did not start")


def _keep_cluster(orders: dict[str, Any]) -> None:
    """Runs a host's shard, a scheduler, or both. Prints the scheduler's address, or an error."""
    folder, program = Path(orders["folder"]), orders["program"]
    variables = os.environ | orders["variables"]
    daemons: list[subprocess.Popen[str]] = []

    def start_scheduler(listen: str) -> None:
        # These three variables configure the data plane, and do not apply to the scheduler.
        own = variables | {f"BANYAN_{name}": "" for name in ("LISTEN", "ADVERTISE", "INTERFACE")}
        flags = [f"--listen={listen}", f"--address-file={folder / 'address'}"]
        _start_daemon(daemons, [program, "scheduler", *flags], own)

    def is_in_use() -> bool:
        time.sleep(5 * _PERIOD_S)
        command = [program, "status", "--json", "--timeout=5"]
        status = subprocess.run(command, env=variables, capture_output=True, check=False)
        return status.returncode == 0 and bool(json.loads(status.stdout)["jobs"])

    def ends() -> bool:
        if any(each.poll() is not None for each in daemons):
            return True
        owned = lives(orders["owner"]) and not _disowned.is_set()
        return not owned and not (orders.get("lingers") and is_in_use())

    try:
        port = ""
        if orders["listen"]:
            start_scheduler(orders["listen"])
            host, _, port = (folder / "address").read_text().strip().rpartition(":")
            variables["BANYAN_SCHEDULER"] = f"{orders['host'] or host}:{port}"
        # The scheduler has the monitoring ports, and exports its members' metrics too.
        own = variables | {f"BANYAN_{name}": "" for name in ("HTTP", "HEALTH", "STAY")}
        if orders["keeps"] == "cluster":
            _start_daemon(daemons, [program, "server"], own)
        print(json.dumps({"scheduler": variables["BANYAN_SCHEDULER"]}), flush=True)
        _await(ends)
        # A scheduler's state is soft, so the job goes on under a new one on the same port.
        for _ in range(_MAX_RESTARTS if port else 0):
            scheduler = daemons[0]
            if _stopping.is_set() or (scheduler.poll() or 0) >= 0:
                break
            daemons.remove(scheduler)
            cause = signal.strsignal(-scheduler.returncode)
            _warn(f"the job's scheduler has died ({cause}), and is started again")
            try:
                start_scheduler(f"{orders['listen'].rpartition(':')[0]}:{port}")
            except ChildProcessError as error:
                _warn(f"the job's scheduler cannot be started again: {error}")
            daemons.reverse()  # The scheduler comes first, so that it is the last to be stopped.
            _await(ends)
    except OSError as error:
        print(json.dumps({"error": str(error)}), flush=True)
    finally:
        for daemon in reversed(daemons):
            _stop(daemon, orders["patience"])
        shutil.rmtree(folder, ignore_errors=True)


def sweep_versions(folder: Path) -> None:
    """Removes the versions that readers of this folder had open when they died."""
    for held in folder.parent.glob(f"{folder.name}-open-*"):
        with suppress(OSError), (held / "reader").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(held)


def _keep_stage(orders: dict[str, Any]) -> None:
    """Runs a host's subscriber for as long as some process has a shared lock on `readers`."""
    folder = Path(orders["folder"])
    command = [orders["program"], "worker", "sync", f"--subscribe={folder / 'stage'}"]
    command += [f"--select-by={folder}"] if orders["selects"] else []
    with (folder / "readers").open() as readers, (folder / "log").open("w") as log:

        def unread() -> bool:
            try:
                fcntl.flock(readers, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        variables = os.environ | orders["variables"] | {"BANYAN_PUBLISH": "", "BANYAN_WATCH": ""}
        daemon = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=log)
        _await(lambda: daemon.poll() is not None or unread())
        _stop(daemon, 2)
        if unread():
            sweep_versions(folder)
            shutil.rmtree(folder, ignore_errors=True)
        elif daemon.returncode > 0:
            (folder / "log").replace(folder / "error")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: _stopping.set())
    signal.signal(signal.SIGUSR1, lambda *_: _disowned.set())
    _orders = json.load(sys.stdin)
    (_keep_stage if _orders["keeps"] == "stage" else _keep_cluster)(_orders)
