"""Hands the operations that Banyan's trees do not help to Gloo and NCCL."""

from __future__ import annotations

import os
import socket
import zlib
from datetime import timedelta
from threading import Thread
from typing import Any

import torch
from torch import distributed
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]

from banyan._errors import BanyanError

# Gloo connects in a moment where it can. A program that never needs it waits no longer than this.
_PATIENCE_S = 5


def _address_toward(scheduler: str) -> str:
    host, _, port = scheduler.rpartition(":")
    family, kind, _, _, address = socket.getaddrinfo(
        host.strip("[]"), port, type=socket.SOCK_DGRAM
    )[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


class Mesh:
    """A Mesh is a Gloo group of all a world's ranks. It carries every group's sends and receives.

    It is connected at the start, because a send must not wait for ranks that have no part in it.
    """

    def __init__(
        self, store: Store, rank: int, size: int, timeout: timedelta, scheduler: str
    ) -> None:
        self._scheduler = scheduler
        self._outcome: Any = None
        own_store = PrefixStore("mesh/", store.clone())
        self._connecting = Thread(
            target=self._connect, args=(own_store, rank, size, timeout), daemon=True
        )
        self._connecting.start()

    def _connect(self, *arguments: Any) -> None:
        try:
            self._outcome = self.make_gloo(*arguments)
        except BanyanError as error:
            self._outcome = error

    def make_gloo(self, store: Store, rank: int, size: int, timeout: timedelta) -> Any:
        """Connects Gloo, by default on Banyan's network. All of the store's ranks call it."""
        gloo: Any = distributed.ProcessGroupGloo
        try:
            if os.environ.get("GLOO_SOCKET_IFNAME"):
                return gloo(store, rank, size, timeout)
            options = gloo._Options()
            options._devices = [gloo.create_device(hostname=_address_toward(self._scheduler))]
            options._timeout = timeout
            return gloo(store, rank, size, options)
        except (OSError, RuntimeError) as error:
            raise BanyanError(
                "this operation goes to Gloo, which cannot connect the ranks; "
                f"GLOO_SOCKET_IFNAME names the card that it should use: {error}"
            ) from error

    def settle(self) -> None:
        self._connecting.join(_PATIENCE_S)

    @property
    def gloo(self) -> Any:
        self._connecting.join()  # Gloo has the group's timeout.
        if isinstance(self._outcome, BanyanError):
            raise self._outcome
        return self._outcome

    def close(self) -> None:
        self._outcome = None


class _Message(distributed.Work):
    """A send or a receive on the mesh, with its group's own ranks and timeout."""

    def __init__(self, work: Any, places: list[int], timeout: timedelta) -> None:
        super().__init__()
        self._work, self._places, self._timeout = work, places, timeout
        self._arrived = False

    def wait(self, timeout: timedelta | None = None) -> bool:
        # Gloo's sends and receives can be waited for only once.
        self._arrived = self._arrived or bool(self._work.wait(timeout or self._timeout))
        return self._arrived

    def is_completed(self) -> bool:
        return bool(self._work.is_completed())

    def source_rank(self) -> int:
        return self._places.index(self._work._source_rank())


class Delegates:
    """Delegates holds one group's Gloo and NCCL backends, and makes each on first use."""

    def __init__(self, where: Any, mesh: Mesh, places: list[int], options: Any) -> None:
        self._store, self._name = where.store, where.group_id
        self._rank, self._places = where.group_rank, places
        self._mesh = mesh
        self._options = options
        self._made: dict[str, Any] = {}
        self._coalesced: list[distributed.Work] | None = None
        self._nccl_coalesces = False

    def start_coalescing(self) -> list[distributed.Work]:
        """Returns the list that gathers the region's works."""
        self._coalesced = []
        return self._coalesced

    def end_coalescing(self) -> list[distributed.Work]:
        works, self._coalesced = self._coalesced or [], None
        if self._nccl_coalesces:
            self._nccl_coalesces = False
            works.append(self._made["cuda"]._end_coalescing())
        return works

    def run(self, act: str, device: torch.device, *arguments: Any) -> Any:
        """Calls the backend's method `act`. The first call on Gloo needs all the group's ranks."""
        backend = self._on(device)
        if device.type != "cuda":
            return self._noted(getattr(backend, act)(*arguments))
        if self._coalesced is not None and not self._nccl_coalesces:
            backend._start_coalescing()
            self._nccl_coalesces = True
        return getattr(backend, act)(*arguments)

    def _noted(self, work: Any) -> Any:
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _on(self, device: torch.device) -> Any:
        if device.type not in self._made:
            store = PrefixStore(f"{device.type}-delegate/", self._store)
            make = self._make_nccl if device.type == "cuda" else self._mesh.make_gloo
            self._made[device.type] = make(
                store, self._rank, len(self._places), self._options._timeout
            )
        return self._made[device.type]

    def _make_nccl(self, store: Store, rank: int, size: int, timeout: timedelta) -> Any:
        options = distributed.ProcessGroupNCCL.Options()
        options._timeout = timeout
        options.global_ranks_in_group = self._options.global_ranks_in_group
        options.group_name = self._name
        # Each pair then has a communicator of its own, so a send needs no third rank.
        options.lazy_init = True
        return distributed.ProcessGroupNCCLLazy(store, rank, size, options)

    def message(self, act: str, tensors: list[torch.Tensor], peer: int | None, tag: int) -> Any:
        """Starts a send or a receive. A receive from any rank has no `peer`."""
        if tensors[0].is_cuda:
            peers = () if peer is None else (peer,)
            return self.run(act, tensors[0].device, tensors, *peers, tag)
        peers = () if peer is None else (self._places[peer],)
        # Groups share the mesh, so each has tags of its own.
        own_tag = (tag ^ zlib.crc32(self._name.encode())) & 0x7FFFFFFF
        work = getattr(self._mesh.gloo, act)(tensors, *peers, own_tag)
        return self._noted(_Message(work, self._places, self._options._timeout))

    def set_timeout(self, timeout: timedelta) -> None:
        for each in self._made.values():
            each.set_timeout(timeout)

    def close(self, *, aborts: bool) -> None:
        while self._made:
            _, each = self._made.popitem()
            each.abort() if aborts else each.shutdown()
