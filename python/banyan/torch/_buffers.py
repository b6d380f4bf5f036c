"""Keeps a model's buffers at rank 0's values, as DDP does, and gives the shards those to save.

Ranks share them in scratch tensors, so that the shards' own copies change only with a step.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch.nn.modules.batchnorm import _NormBase
from torch.utils.hooks import RemovableHandle

from banyan._declaration import Scratch, Tensor
from banyan.torch._fingerprint import fingerprints
from banyan.torch._job import Job
from banyan.torch._tensors import carried_copy, restore

# A round that stores cannot detach a slow worker, so where rounds may skip a rank, few store.
_STEPS_BETWEEN_STORES = 100


def saved_buffers(model: torch.nn.Module) -> list[str]:
    """Returns the names of the buffers that are in the model's `state_dict`."""
    return [
        name
        for name, _ in model.named_buffers()
        if name.rpartition(".")[2] not in _owner(model, name)._non_persistent_buffers_set
    ]


class Buffers:
    def __init__(self, job: Job, model: torch.nn.Module, *, enabled: bool) -> None:
        self._job, self._model = job, model
        self.saved = saved_buffers(model) if enabled else []
        # Each buffer's last copy with its declared shape is kept, since caches change shape.
        self._copies = {
            name: carried_copy(each)
            for name, each in model.named_buffers()
            if enabled and not each.is_sparse
        }
        # Batch norm's buffers do not affect training, so only the others matter to a forward pass.
        self._effective = [
            name for name in self.saved if not isinstance(_owner(model, name), _NormBase)
        ]
        self._shared: dict[str, int] = {}
        self._stored: dict[str, int] = {}
        self._steps_to_store = 0
        self.left_to_ddp = False

    def tensors(self) -> dict[str, Tensor]:
        return {
            name: Tensor(self._model.get_buffer(name).data, priority=3, exact=True)
            for name in self.saved
        }

    def scratch(self) -> dict[str, Scratch]:
        return {_twin(name): Scratch(each, priority=3) for name, each in self._copies.items()}

    def start_alike(self) -> None:
        """Broadcasts the buffers that the declaration leaves alone. Every rank calls it once."""
        unsaved = {name: each for name, each in self._copies.items() if name not in self.saved}
        if unsaved:
            twins = {_twin(name): each for name, each in unsaved.items()}
            self._job.replace(["a start"], twins, broadcast=True)
        for name, copy in unsaved.items():
            restore(self._model.get_buffer(name), copy)

    def share(self) -> Callable[[], None]:
        """Broadcasts the buffers in the open round. Returns what to call once that has ended."""
        if not self._shares:
            return lambda: None
        worker = self._job.worker
        buffers = dict(self._model.named_buffers(remove_duplicate=False))
        fresh = {name: carried_copy(buffers[name]) for name in self._copies if name in buffers}
        fitting = {name: each for name, each in fresh.items() if _is_like(each, self._copies[name])}
        self._copies |= fitting
        handles = {name: worker.broadcast(_twin(name), each) for name, each in self._copies.items()}

        def take() -> None:
            for name, copy in fitting.items():
                handles[name].wait()
                if worker.rank != 0:
                    restore(buffers[name], copy)
            self._shared = self._effective_prints()

        return take

    def share_before_forward(self, accumulating: Callable[[], bool]) -> list[RemovableHandle]:
        """Has a training pass start from rank 0's buffers, if they have changed meanwhile.

        As under DDP, that does not hold for a pass that follows one under `no_sync`.
        """
        if not self._effective or not self._shares:
            return []
        self._shared = self._effective_prints()
        synced = True

        def share_changes() -> None:
            nonlocal synced
            due, synced = synced, not accumulating()
            if due and self._shares and self._shared != self._effective_prints():
                with self._job.auxiliary_round(["a forward pass after a change to the buffers"]):
                    take = self.share()
                take()

        sharers = _sharers.setdefault(self._model, OrderedDict())
        entry = RemovableHandle(sharers)
        sharers[entry.id] = share_changes
        return [entry, self._model.register_forward_pre_hook(partial(_before_forward, entry.id))]

    def store(self, *, now: bool = False) -> None:
        """Sends the shards, in the open round, rank 0's buffers that have changed."""
        self._steps_to_store -= 1
        if self._job.worker.rank != 0 or (self._steps_to_store > 0 and not now):
            return
        self._steps_to_store = _STEPS_BETWEEN_STORES if self._job.settings.may_skip else 1
        copies = {name: carried_copy(self._model.get_buffer(name)) for name in self.saved}
        before, self._stored = self._stored, fingerprints(copies)
        for name, copy in copies.items():
            if self._stored[name] != before.get(name):
                self._job.worker.store(name, copy)

    def exchange(self, *, now: bool = False) -> Callable[[], None]:
        self.store(now=now)
        return self.share()

    @property
    def _shares(self) -> bool:
        """Whether rank 0 broadcasts its buffers. Nobody may depend on a rank that can leave."""
        return self._job.worker.workers > 1 and not (self._job.settings.elastic or self.left_to_ddp)

    def _effective_prints(self) -> dict[str, int]:
        return fingerprints({name: self._model.get_buffer(name) for name in self._effective})


# The hook itself has no state, so the model can be copied and pickled.
_sharers: WeakKeyDictionary[torch.nn.Module, OrderedDict[int, Callable[[], None]]] = (
    WeakKeyDictionary()
)


def _before_forward(key: int, model: torch.nn.Module, inputs: object) -> None:
    if (
        not torch.compiler.is_compiling()
        and torch.is_grad_enabled()
        and key in _sharers.get(model, ())
    ):
        _sharers[model][key]()


def _owner(model: torch.nn.Module, name: str) -> torch.nn.Module:
    return model.get_submodule(name.rpartition(".")[0])


def _twin(name: str) -> str:
    return f"banyan.{name}"


def _is_like(first: torch.Tensor, second: torch.Tensor) -> bool:
    return (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)
