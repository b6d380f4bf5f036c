"""Finds which rank of how many this process is."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from banyan import _native
from banyan._errors import InvalidArgumentError
from banyan._options import Settings

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


@dataclass(frozen=True)
class Place:
    rank: int
    workers: int
    group: ProcessGroup | None = None  # This process group, if any, has the job's ranks.

    @property
    def first_global_rank(self) -> int:
        """Tells apart the jobs of groups that start at the same time."""
        return int(_distributed().get_global_rank(self.group, 0)) if self.group else 0

    @property
    def group_timeout(self) -> float | None:
        """How long the program lets its own collectives wait."""
        backends = map(self.group._get_backend, self.group._device_types) if self.group else ()
        options = (getattr(backend, "options", None) for backend in backends)
        return max((each._timeout.total_seconds() for each in options if each), default=None)


def is_placed_by_hand(settings: Settings) -> bool:
    return bool({"rank", "workers"} & settings.given.keys() or os.environ.get("BANYAN_RANK"))


def find_place(settings: Settings, group: ProcessGroup | None = None) -> Place:
    """Asks `group`, the options, the default process group and the launcher, in that order."""
    if group is not None:
        return Place(group.rank(), group.size(), group)
    distributed = _distributed()
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return launchers_place(settings)
    world = distributed.group.WORLD
    own = Place(world.rank(), world.size(), world)
    if not is_placed_by_hand(settings) and (own.workers > 1 or not settings.text("workers")):
        return own
    given = launchers_place(settings)
    return own if (given.rank, given.workers) == (own.rank, own.workers) else given


def launchers_place(settings: Settings) -> Place:
    """Returns the rank that the options or the launcher give, or else rank 0 of 1."""
    rank, workers = settings.text("rank"), settings.text("workers")
    if not (rank and workers) and workers != "1":
        _native.check_launcher()
        if rank or workers:
            missing = "workers (BANYAN_WORKERS)" if rank else "rank (BANYAN_RANK)"
            raise InvalidArgumentError(f"{missing} is required, since the other one is given")
    place = Place(settings.count("rank", 0), settings.count("workers", 1))
    if place.rank >= place.workers:
        raise InvalidArgumentError(f"rank {place.rank} must be below the {place.workers} workers")
    return place


def _distributed() -> Any:
    return sys.modules.get("torch.distributed")
