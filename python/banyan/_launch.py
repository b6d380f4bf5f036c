"""Finds a job's scheduler and shards, or starts them: a scheduler, and a shard on each host."""

import json
import os
import secrets
import signal
import socket
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from banyan import _keeper
from banyan._errors import BanyanError, InvalidArgumentError
from banyan._options import PROGRAM, Settings
from banyan._rendezvous import Meeting, digest, polls, private_folder

_launches: Counter[int] = Counter()


@dataclass(frozen=True)
class Cluster:
    settings: Settings  # They name the scheduler.
    keeper: list[int] | None = None  # Of this host's daemons, where this rank sees to them.

    def await_end(self) -> None:
        """A launcher may kill a shard that has yet to write its checkpoint, or that others need."""
        if self.keeper and (self.settings.elastic or self.settings.text("checkpoint_dir")):
            # The shard ends with its job, whose waits all have deadlines.
            for _ in polls(float("inf")):
                if not _keeper.lives(self.keeper):
                    return

    def give_up(self) -> None:
        if self.keeper and not launcher_restarts():
            _stop(self.keeper, self.settings)


def launcher_restarts() -> bool:
    return os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0"


def find_cluster(settings: Settings, group: tuple[int, int, int] | None = None) -> Cluster:
    """All ranks call it. `group` is a process group's first global rank, this rank and its size."""
    placed_by_hand = {"rank", "workers"} & settings.given.keys() or "BANYAN_RANK" in os.environ
    first = group[0] if group else 0
    if group:
        settings |= {"rank": group[1], "workers": group[2]}
    if placed_by_hand:
        return Cluster(settings)
    rank, workers = settings.count("rank", 0), settings.count("workers", 1)
    settings |= {"rank": rank, "workers": workers}
    if rank >= workers:
        raise InvalidArgumentError(f"rank {rank} must be below the {workers} workers")
    _launches[first] += 1
    topic = f"launch-{first}-{_launches[first]}"
    meeting = Meeting(topic, rank, workers, settings.timeout)
    if not settings.text("scheduler"):
        return _Launch(settings, topic).join(meeting)
    if launcher_restarts():
        # Each of torchrun's agents counts only the restarts that it caused.
        settings |= {"attempt": meeting.hold(settings.count("attempt", 0), max)}
    return Cluster(settings)


class _Launch:
    """One rank's part in starting the daemons, or in finding those of the attempt before."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings = settings
        self._owner = _owner()
        name = digest(self._owner[0], self._owner[2], settings.node, topic)
        self._folder = Path(tempfile.gettempdir()) / f"banyan-{os.getuid()}-{name}"
        self._record: dict[str, Any] | None = None
        with suppress(OSError, ValueError):
            if self._folder.exists():
                record = json.loads((private_folder(self._folder) / "record").read_text())
                self._record = record if _keeper.lives(record["keeper"]) else None

    def join(self, meeting: Meeting) -> Cluster:
        mine = {
            "node": self._settings.node,
            "machine": _machine(),
            "attempt": self._settings.count("attempt", 0),
            "cluster": self._record and self._record["cluster"],
        }
        verdict = meeting.hold(mine, self._decide)
        settings = self._settings | verdict["cluster"] | {"attempt": verdict["attempt"]}
        if settings.count("rank", 0) not in verdict["leaders"]:
            return Cluster(settings)
        if self._record is None or self._record["cluster"] != verdict["cluster"]:
            self._start(verdict["cluster"])
        return Cluster(settings, self._record["keeper"] if self._record else None)

    def _decide(self, ranks: list[Any]) -> dict[str, Any]:
        leaders: dict[str, int] = {}
        for rank, each in enumerate(ranks):
            leaders.setdefault(each["node"], rank)
        if self._settings.count("shards", len(leaders)) != len(leaders):
            raise InvalidArgumentError(
                f"with no scheduler named, a job has a shard on each of its {len(leaders)} hosts; "
                "for another number of shards, start them and set BANYAN_SCHEDULER"
            )
        cluster = ranks[0]["cluster"]
        whole = cluster and cluster["shards"] == len(leaders)
        if not whole or any(ranks[rank]["cluster"] != cluster for rank in leaders.values()):
            # A token of the user's own is at every rank already, and stays off the board.
            token = None if self._settings.text("token") else secrets.token_hex(32)
            alone = len({each["machine"] for each in ranks}) == 1
            cluster = {"shards": len(leaders), "token": token, "job": self._settings.job}
            cluster = self._start(cluster, "127.0.0.1:0" if alone else "0.0.0.0:0")
        attempt = max(each["attempt"] for each in ranks)
        return {"cluster": cluster, "leaders": list(leaders.values()), "attempt": attempt}

    def _start(self, cluster: dict[str, Any], listen: str = "") -> dict[str, Any]:
        """With `listen`, a scheduler too. Returns the cluster with its address."""
        if self._record is not None:
            _stop(self._record["keeper"], self._settings)
        orders = {
            "keeps": "cluster",
            "program": PROGRAM,
            "folder": str(private_folder(self._folder)),
            "variables": (self._settings | cluster).as_variables(),
            "listen": listen,
            "host": _master_address() if listen.startswith("0.") else "",
            "owner": self._owner,
            "patience": _time_to_stop(self._settings),
        }
        keeper = _keeper.start(orders, stdout=subprocess.PIPE)
        assert keeper.stdout is not None
        with keeper.stdout:
            answer = json.loads(keeper.stdout.readline() or '{"error": "their keeper died"}')
        if "error" in answer:
            raise BanyanError(f"the daemons on {self._settings.node} failed: {answer['error']}")
        started: dict[str, Any] = cluster | answer
        self._record = {"cluster": started, "keeper": _keeper.identify(keeper.pid)}
        with suppress(FileNotFoundError):  # The shard was refused, as this rank will be.
            (self._folder / "record").write_text(json.dumps(self._record))
        return started


def _time_to_stop(settings: Settings) -> float:
    return settings.timeout + 20 if settings.text("checkpoint_dir") else 1


def _stop(keeper: list[int], settings: Settings) -> None:
    if _keeper.lives(keeper):
        with suppress(ProcessLookupError):
            os.kill(keeper[0], signal.SIGTERM)
    for _ in polls(2 * _time_to_stop(settings) + 1):
        if not _keeper.lives(keeper):
            return


def _owner() -> list[int]:
    """The process that the daemons end with: the launcher's on this host, or else this one."""
    process = _keeper.identify(os.getpid())
    assert process is not None
    for marker in ("TORCHELASTIC_RUN_ID", "OMPI_COMM_WORLD_RANK", "SLURM_STEP_ID"):
        if marker not in os.environ:
            continue
        # There may be scripts between the two, which have the launcher's variables as well.
        while _started_with(process[0], marker) and (parent := _keeper.identify(process[1])):
            process = parent
        break
    return process


def _started_with(pid: int, variable: str) -> bool:
    try:
        return f"\0{variable}=".encode() in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return False


def _machine() -> str:
    """The same for processes that share a loopback interface."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return digest(boot, Path("/proc/self/ns/net").stat().st_ino)


def _master_address() -> str:
    """MASTER_ADDR if it is this host's, since all ranks are known to reach that."""
    address = os.environ.get("MASTER_ADDR", "")
    try:
        with socket.socket() as probe:
            probe.bind((address, 0))
    except OSError:
        return ""
    return "" if address.startswith(("127.", "localhost")) else address
