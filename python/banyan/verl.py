"""Banyan as verl's checkpoint engine. docs/rl.md says how to use it."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

import torch
from verl.checkpoint_engine.base import CheckpointEngine, CheckpointEngineRegistry
from verl.utils.device import get_device_name, get_torch_device

from banyan._errors import BanyanError
from banyan._options import Settings
from banyan._pieces import Slice
from banyan._publisher import Publisher
from banyan._scheduler import Scheduler
from banyan._subscriber import Subscriber


@CheckpointEngineRegistry.register("banyan")
class Engine(CheckpointEngine):
    """Sends verl's weights. It stays connected between updates, so later ones send only changes."""

    def __init__(
        self, bucket_size: int = 0, is_master: bool = False, all_ranks: bool = False, **options: Any
    ) -> None:
        """With `all_ranks`, each actor sends some rows, so all must yield the same tensors."""
        self._is_master = is_master
        self._all_ranks = all_ranks
        self._options = options
        self._scheduler: Scheduler | None = None
        self._feed: dict[str, Any] = {}  # These keywords made the open Publisher or Subscriber.
        self._offered: dict[str, Any] = {}
        self._prepared = 0
        self._number = 0
        self._publisher: Publisher | None = None
        self._subscriber: Subscriber | None = None

    def prepare(self) -> dict[str, Any]:
        if not self._is_master:
            return {}
        if not self._offered:
            named = Settings(self._options).text("scheduler")
            self._scheduler = None if named else Scheduler()
            way = self._scheduler.options if self._scheduler else {"scheduler": named}
            self._offered = way | {"feed": f"verl-{secrets.token_hex(4)}"}
        self._prepared += 1
        return {"feed": self._offered, "number": self._prepared, "all_ranks": self._all_ranks}

    @classmethod
    def build_topology(
        cls, actor_wg_world_size: int, rollout_world_size: int, metadata: list[dict[str, Any]]
    ) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
        master = metadata[0]
        senders = actor_wg_world_size if master["all_ranks"] else 1

        def keywords(feeds: list[Any]) -> dict[str, list[Any]]:
            return {"feed": feeds, "number": [master["number"]] * len(feeds)}

        actors = [
            master["feed"] | {"rank": rank, "workers": senders} if rank < senders else {}
            for rank in range(actor_wg_world_size)
        ]
        return keywords(actors), keywords([master["feed"]] * rollout_world_size)

    def init_process_group(self, feed: dict[str, Any], number: int) -> None:
        self._number = number
        if feed == self._feed:
            return
        self._close_ends()
        if "rank" in feed:
            self._publisher = Publisher(**self._options | feed)
        elif feed:
            self._subscriber = Subscriber(**self._options | feed)
        self._feed = feed

    def finalize(self) -> None:
        """Confirms that the rollouts have the version, so that the exit need not wait for it."""
        if self._publisher:
            self._publisher.flush()

    async def send_weights(
        self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None
    ) -> None:
        if self._publisher is None:
            for _ in weights:  # Each tensor may take a collective of all actors.
                pass
            return
        self._publisher.publish(
            self._own_rows(weights), self._number, metadata={"global_steps": global_steps}
        )

    async def receive_weights(
        self, global_steps: int | None = None
    ) -> AsyncIterator[tuple[str, torch.Tensor]]:
        if self._subscriber is None:
            raise BanyanError("this worker is no rollout, or has had no init_process_group")
        version = await asyncio.to_thread(self._subscriber.receive)
        while version.number < self._number:
            version = await asyncio.to_thread(self._subscriber.receive)
        device = get_device_name() if get_torch_device().is_available() else "cpu"
        for name, tensor in version.tensors():
            yield name, tensor.to(device)

    def close(self) -> None:
        """Closes the engine. verl never calls this, and ending the process does just as well."""
        self._close_ends()
        if self._scheduler:
            self._scheduler.close()

    def _close_ends(self) -> None:
        if self._publisher:
            self._publisher.close(flush=False)
        if self._subscriber:
            self._subscriber.close()
        self._publisher = self._subscriber = None
        self._feed = {}

    def _own_rows(self, weights: Iterable[tuple[str, torch.Tensor]]) -> Iterator[tuple[str, Any]]:
        rank, ranks = self._feed["rank"], self._feed["workers"]
        for name, tensor in weights:
            if ranks == 1 or tensor.ndim == 0:
                yield name, tensor
                continue
            first, end = (len(tensor) * each // ranks for each in (rank, rank + 1))
            yield name, Slice(tensor[first:end], tensor.shape, first)
