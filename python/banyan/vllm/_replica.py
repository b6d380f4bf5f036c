"""One rank of a vLLM replica, as a reader of a feed."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from vllm.distributed import get_world_group

from banyan._errors import TimedOutError
from banyan._options import Settings
from banyan._subscriber import Subscriber
from banyan._version import Version
from banyan.torch._stand_in import Bounds, Held, Reads, whole_of

# vLLM shows only the loggers under its own name.
_log = logging.getLogger("vllm.banyan")


class Replica:
    """A Replica subscribes at the first load, when it can ask the model which slices it takes."""

    def __init__(self, options: Mapping[str, Any], parallel: Any) -> None:
        self.options = dict(options)
        self._keywords = {name: each for name, each in options.items() if name != "feed"}
        self._feed = options.get("feed") or Settings({}).job
        self._timeout = Settings(self._keywords).timeout
        # A lone rank takes everything, and experts that move between ranks have no fixed slices.
        self._slices = (parallel.world_size > 1 or parallel.enable_expert_parallel) and (
            not parallel.enable_eplb
        )
        self._parts: dict[tuple[str, tuple[int, ...]], Bounds | None] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._subscriber: Subscriber | None = None
        self._version: Version | None = None

    def load(self, model: Any, number: int | None = None, run: str | None = None) -> Any:
        """Loads version `number`, or else a new one that all ranks have. Returns vLLM's answer."""
        if self._subscriber is None:
            self._parts = self._learn_parts(model) if self._slices else {}
            select = self._select if self._parts else None
            self._subscriber = Subscriber(self._feed, select=select, **self._keywords)
        version = self._await(self._subscriber, number, run)
        _log.info("Loading version %d of feed %r", version.number, self._feed)
        return model.load_weights(self._weights(version))

    def close(self) -> None:
        if self._subscriber is not None:
            self._subscriber.close()
        self._subscriber = self._version = None

    def _await(self, subscriber: Subscriber, number: int | None, run: str | None) -> Version:
        deadline = time.monotonic() + self._timeout
        known = self._version if number is not None else None
        version = subscriber.poll() or known or subscriber.receive()
        while True:
            self._version = version
            if number is None:
                numbers = _of_all_ranks(version.number)
                if min(numbers) == max(numbers):
                    return version
                if version.number == max(numbers):
                    continue
            elif version.number == number and run in (None, version.metadata.get("run")):
                return version
            try:
                version = subscriber.receive(max(deadline - time.monotonic(), 0))
            except TimedOutError as error:
                wanted = "the other ranks' version" if number is None else f"version {number}"
                raise TimedOutError(
                    f"this rank has version {version.number}, and not {wanted}: {error}"
                ) from None

    def _learn_parts(self, model: Any) -> dict[tuple[str, tuple[int, ...]], Bounds | None]:
        """Finds by a dry run the tensors of which this rank takes only a part, or nothing."""
        shapes: dict[str, tuple[int, ...]] = {}

        def no_rows(name: str, shape: tuple[int, ...]) -> Bounds | None:
            shapes[name] = shape
            return (slice(0, 0),) if shape else None

        with Subscriber(self._feed, select=no_rows, **self._keywords) as glance:
            empties = glance.receive().tensors()
            reads = {name: Reads(shapes[name], empty.dtype) for name, empty in empties}
        try:
            with torch.no_grad(), _plain_loaders(model):
                model.load_weights((name, each.stand_in()) for name, each in reads.items())
        except Exception as error:
            _log.warning(
                "Taking whole tensors, since a dry run of the model's loader failed: %r", error
            )
            return {}
        parts = {
            (name, shapes[name]): each.bounds
            for name, each in reads.items()
            if each.bounds != whole_of(shapes[name])
        }
        _log.info("This rank takes %d of %d tensors in part, or not at all", len(parts), len(reads))
        return parts

    def _select(self, name: str, shape: tuple[int, ...]) -> Bounds | None:
        self._shapes[name] = shape
        return self._parts.get((name, shape), ())

    def _weights(self, version: Version) -> Iterator[tuple[str, torch.Tensor]]:
        for name, tensor in version.tensors():
            shape = self._shapes.get(name, ())
            bounds = self._parts.get((name, shape))
            yield name, Held(name, tensor, shape, bounds).stand_in() if bounds else tensor


def _of_all_ranks(number: int) -> list[int]:
    world = get_world_group()
    numbers = [number] * world.world_size
    if world.world_size > 1:
        torch.distributed.all_gather_object(numbers, number, group=world.cpu_group)
    return numbers


@contextmanager
def _plain_loaders(model: torch.nn.Module) -> Iterator[None]:
    """Unwraps the loaders, which vLLM wraps in a reload to process each layer once it is full."""
    wrapped: list[tuple[Any, Any]] = []
    for layer in model.modules():
        for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
            loader: Any = getattr(tensor, "weight_loader", None)
            if _defers(loader):
                wrapped.append((tensor, loader))
                while _defers(loader):
                    loader = loader.__wrapped__
                wrapped[-1][0].weight_loader = loader
    try:
        yield
    finally:
        for each, loader in wrapped:
            each.weight_loader = loader


def _defers(loader: object) -> bool:
    return getattr(loader, "__name__", "") == "online_process_loader"
