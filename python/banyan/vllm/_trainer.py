"""The trainer's side of vLLM's weight transfer."""

from __future__ import annotations

import secrets
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import distributed
from vllm.distributed.weight_transfer import base

from banyan._errors import InvalidArgumentError
from banyan._options import Settings
from banyan._publisher import Publisher
from banyan._scheduler import Scheduler


@dataclass
class TrainerInitInfo(base.TrainerInitInfo):
    """Configures Banyan's trainer engine. The ranks are the default process group's, if any."""

    backend: ClassVar[str] = "banyan"

    feed: str | None = None
    dtype: torch.dtype | None = None  # Floating-point tensors are cast to this type.
    options: dict[str, Any] = field(default_factory=dict)  # The Publisher gets these keywords.


def _is_unreachable(error: Exception) -> bool:
    """Whether the replica gave no answer. One that answers with an error serves wrong weights."""
    if (ray := sys.modules.get("ray.exceptions")) and isinstance(error, ray.RayActorError):
        return True
    return isinstance(error, OSError) and getattr(error, "response", None) is None


class TrainerEngine(base.TrainerWeightTransferEngine):
    """Sends a trainer's weights to vLLM replicas. `client` may be a list, with one per replica."""

    init_info_cls = TrainerInitInfo

    def __init__(self, info: TrainerInitInfo, client: Any, source: Any) -> None:
        super().__init__(client=client, source=source, is_sender=info.is_sender)
        self._dtype = info.dtype
        ranks = distributed.get_world_size() if distributed.is_initialized() else 1
        own = distributed.get_rank() if distributed.is_initialized() else 0
        if info.rank != own:
            raise InvalidArgumentError(
                f"rank {info.rank} is rank {own} of the default process group"
            )
        named = Settings(info.options).text("scheduler")
        self._scheduler = Scheduler() if info.is_sender and not named else None
        given = {name: info.options[name] for name in ("token",) if name in info.options}
        way = self._scheduler.options if self._scheduler else {"scheduler": named} | given
        shared: list[Any] = [way, secrets.token_hex(8)]
        if ranks > 1:
            distributed.broadcast_object_list(shared)
        way, self._run = shared
        feed = info.feed or Settings({}).job
        # With these options as its loader's extra config, a new replica starts from the feed.
        self.replica_options: dict[str, Any] = {"feed": feed} | way
        # The last update did not reach these replicas' clients.
        self.unreached: list[Any] = []
        options = info.options | way | {"rank": own, "workers": ranks}
        self._publisher = Publisher(feed, **options)

    @classmethod
    def trainer_init(
        cls, init_info: TrainerInitInfo, *, client: Any, source: Any = None
    ) -> TrainerEngine:
        if source is None:
            raise InvalidArgumentError("Banyan's engine needs a source of weights")
        return cls(init_info, client, source)

    def send_weights(self) -> None:
        """Every rank calls this. Rank 0 returns once all reachable replicas have the weights."""
        number = self._publisher.publish(
            self._tensors(), metadata={"run": self._run}, dtype=self._dtype
        )
        clients = list(self.client) if isinstance(self.client, Sequence) else [self.client]
        if not self.is_sender or not clients:
            return
        with ThreadPoolExecutor(len(clients)) as threads:
            updates = [threads.submit(self._update, each, number) for each in clients]
        self.unreached = [c for c, each in zip(clients, updates, strict=True) if not each.result()]

    def shutdown(self) -> None:
        self._publisher.close(flush=False)
        if self._scheduler:
            self._scheduler.close()

    def _tensors(self) -> dict[str, torch.Tensor] | Iterator[tuple[str, torch.Tensor]]:
        """Returns the tensors to publish. A module's sharded parameters need no gathering."""
        if type(self.source) is base.ModuleSource:
            return dict(self.source._module.named_parameters())
        pairs = self.source.iter_full() if hasattr(self.source, "iter_full") else self.source
        return ((name, tensor) for name, tensor in pairs if tensor is not None)

    def _update(self, client: Any, number: int) -> bool:
        """A replica that has been restarted knows nothing, so each update begins with the init."""
        try:
            client.init_weight_transfer_engine(self.replica_options)
            client.start_weight_update()
            client.update_weights({"version": number, "run": self._run})
            client.finish_weight_update(str(number))
        except Exception as error:
            if not _is_unreachable(error):
                raise
            why = f"a replica does not answer, and lacks version {number}: {error}"
            warnings.warn(why, RuntimeWarning, stacklevel=1)
            return False
        return True
