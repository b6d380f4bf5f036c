"""Finds a job's scheduler and shards, or starts them: a scheduler, and a shard on each host."""

import json
import os
import secrets
import signal
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from banyan import _keeper
from banyan._courier import Courier
from banyan._errors import BanyanError, InvalidArgumentError
from banyan._host import own_address, temporary_folder
from banyan._options import PROGRAM, Settings
from banyan._place import Place, find_place, is_placed_by_hand
from banyan._rendezvous import Meeting, boot_id, digest, launchers_process, polls, private_folder

_STATE_SETTINGS = (
    "checkpoint_dir",
    "checkpoint_seconds",
    "checkpoint_rounds",
    "checkpoint_keep",
    "start_from",
)

_launches: Counter[int] = Counter()
_folders_in_use: set[Path | None] = set()


@dataclass(frozen=True)
class Cluster:
    settings: Settings  # The settings name the scheduler.
    keeper: list[int] | None = None  # Only the rank that manages its host's daemons has a keeper.
    folder: Path | None = None  # Checkpoints go here, if the job has started its own daemons.

    def release(self) -> None:
        _folders_in_use.discard(self.folder)

    def await_end(self) -> None:
        """Waits for the shard, which a launcher might kill before it has saved or served others."""
        if self.keeper and (self.settings.elastic or self.settings.text("checkpoint_dir")):
            # The shard ends with its job, whose waits all have deadlines.
            for _ in polls(float("inf")):
                if not _keeper.lives(self.keeper):
                    return

    def give_up(self) -> None:
        self.release()
        if self.keeper and not launcher_restarts():
            stop_daemons(self.keeper, self.settings)


def launcher_restarts() -> bool:
    return os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0"


def find_cluster(
    settings: Settings, place: Place | None = None, *, stateless: bool = False
) -> Cluster:
    """Finds or starts the daemons, with no checkpoints if `stateless`. All ranks call it."""
    by_hand = is_placed_by_hand(settings)
    place = place or find_place(settings)
    settings |= {"rank": place.rank, "workers": place.workers}
    if not settings.text("timeout"):
        settings |= {"timeout": place.group_timeout}
    if by_hand:
        return Cluster(settings)
    first = place.first_global_rank
    _launches[first] += 1
    topic = f"launch-{first}-{_launches[first]}"
    meeting = Meeting(topic, place.rank, place.workers, settings.timeout)
    if settings.text("scheduler"):
        if launcher_restarts():
            # Each of torchrun's agents counts only the restarts that it caused.
            settings |= {"attempt": meeting.hold(settings.count("attempt", 0), max)}
        return Cluster(settings)
    if stateless:
        return _Launch(settings | dict.fromkeys(_STATE_SETTINGS, ""), topic).join(meeting)
    if not settings.text("checkpoint_dir"):
        return _Launch(settings, topic).join(meeting)
    folder = _free_folder(Path(settings.text("checkpoint_dir")))
    cluster = _Launch(settings | {"checkpoint_dir": folder}, topic).join(meeting)
    _folders_in_use.add(folder)
    return replace(cluster, folder=folder)


def _free_folder(given: Path) -> Path:
    """Returns a checkpoint folder that no other open job of this process uses."""
    folders = chain([given], (given / f"model-{number}" for number in count(2)))
    return next(folder for folder in folders if folder not in _folders_in_use)


class _Launch:
    """A _Launch is one rank's part in starting the daemons, or in finding the last attempt's."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings = settings
        self._owner = launchers_process()
        name = digest(self._owner[0], self._owner[2], settings.node, topic)
        self._folder = temporary_folder() / f"banyan-{os.getuid()}-{name}"
        self._courier = Courier()
        self._token: str | None = None  # The token stays None if the user has set one everywhere.
        self._record: dict[str, Any] | None = None
        with suppress(OSError, ValueError):
            if self._folder.exists():
                record = json.loads((private_folder(self._folder) / "record").read_text())
                self._record = record if _keeper.lives(record["keeper"]) else None

    def join(self, meeting: Meeting) -> Cluster:
        mine = {
            "node": self._settings.node,
            "machine": machine(),
            "attempt": self._settings.count("attempt", 0),
            "cluster": self._record and self._record["cluster"],
            "courier": self._courier.address,
        }
        verdict = meeting.hold(mine, self._decide)
        rank = self._settings.count("rank", 0)
        if verdict["parcel"] and rank > 0:
            self._token = self._courier.unwrap(verdict["parcel"], rank)
        settings = self._settings | verdict["cluster"] | {"attempt": verdict["attempt"]}
        # No other launch knows of these daemons.
        settings |= {"launch": "own", "token": self._token}
        if rank not in verdict["leaders"]:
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
        kept = whole and all(ranks[rank]["cluster"] == cluster for rank in leaders.values())
        file = self._folder / "token"
        if not self._settings.text("token"):
            self._token = file.read_text() if kept else secrets.token_hex(32)
        if not kept:
            alone = len({each["machine"] for each in ranks}) == 1
            cluster = {
                "shards": len(leaders),
                "id": secrets.token_hex(8),
                "job": self._settings.job,
            }
            cluster = self._start(cluster, "127.0.0.1:0" if alone else "0.0.0.0:0")
        attempt = max(each["attempt"] for each in ranks)
        addresses = [each["courier"] for each in ranks]
        return {
            "cluster": cluster,
            "leaders": list(leaders.values()),
            "attempt": attempt,
            "parcel": self._token and self._courier.wrap(file, self._token, addresses),
        }

    def _start(self, cluster: dict[str, Any], listen: str = "") -> dict[str, Any]:
        """Starts a shard, and with `listen` a scheduler. Returns the cluster with its address."""
        if self._record is not None:
            stop_daemons(self._record["keeper"], self._settings)
        orders = {
            "keeps": "cluster",
            "program": PROGRAM,
            "folder": str(private_folder(self._folder)),
            "variables": (self._settings | cluster | {"token": self._token}).as_variables(),
            "listen": listen,
            "host": own_address() if listen.startswith("0.") else "",
            "owner": self._owner,
            "patience": _time_to_stop(self._settings),
        }
        if self._token:
            (self._folder / "token").write_text(self._token)
        keeper, answer = _keeper.start_daemons(orders)
        if "error" in answer:
            raise BanyanError(f"the daemons on {self._settings.node} failed: {answer['error']}")
        started: dict[str, Any] = cluster | answer
        self._record = {"cluster": started, "keeper": keeper}
        with suppress(FileNotFoundError):  # The shard was refused, as this rank will be.
            (self._folder / "record").write_text(json.dumps(self._record))
        return started


def _time_to_stop(settings: Settings) -> float:
    return settings.timeout + 20 if settings.text("checkpoint_dir") else 1


def stop_daemons(keeper: list[int], settings: Settings) -> None:
    if _keeper.lives(keeper):
        with suppress(ProcessLookupError):
            os.kill(keeper[0], signal.SIGTERM)
    for _ in polls(2 * _time_to_stop(settings) + 1):
        if not _keeper.lives(keeper):
            return


def machine() -> str:
    """Returns an id that is the same for processes that share a loopback interface."""
    return digest(boot_id(), Path("/proc/self/ns/net").stat().st_ino)
