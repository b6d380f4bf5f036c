"""Keeps a model's buffers at rank 0's values, as DDP does, and gives the shards those to save."""

from collections.abc import Callable

import torch

from banyan._declaration import Scratch, Tensor
from banyan.torch._fingerprint import fingerprints
from banyan.torch._job import Job
from banyan.torch._tensors import carried_copy, restore

# A round that stores cannot detach a slow worker, so where rounds may skip a rank, few store.
_STEPS_BETWEEN_STORES = 100


def saved_buffers(model: torch.nn.Module) -> list[str]:
    """Those that are in the model's `state_dict`."""

    def is_saved(name: str) -> bool:
        owner, _, own = name.rpartition(".")
        return own not in model.get_submodule(owner)._non_persistent_buffers_set

    return [name for name, _ in model.named_buffers() if is_saved(name)]


class Buffers:
    def __init__(self, job: Job, model: torch.nn.Module, *, enabled: bool) -> None:
        self._job, self._model = job, model
        self.saved = saved_buffers(model) if enabled else []
        others = [name for name, each in model.named_buffers() if enabled and not each.is_sparse]
        # The last copy of each other buffer. Some are caches, which change their shapes.
        self._unsaved = {
            name: carried_copy(model.get_buffer(name)) for name in others if name not in self.saved
        }
        self._sent: dict[str, int] = {}
        self._steps_to_store = 0
        self.left_to_ddp = False

    def tensors(self) -> dict[str, Tensor]:
        return {
            name: Tensor(self._model.get_buffer(name).data, priority=3, exact=True)
            for name in self.saved
        }

    def scratch(self) -> dict[str, Scratch]:
        return {name: Scratch(each) for name, each in self._unsaved.items()}

    def start_alike(self) -> None:
        """Every rank calls it once, for the buffers that the declaration leaves alone."""
        if self._unsaved:
            self._job.replace(["a start"], self._unsaved, broadcast=True)
            for name, copy in self._unsaved.items():
                restore(self._model.get_buffer(name), copy)

    def share(self) -> Callable[[], None]:
        """Makes its calls in the open round. Returns what to call once that has been ended."""
        # Nobody may depend on a rank that can leave.
        if self._job.settings.elastic or self.left_to_ddp:
            return lambda: None
        worker = self._job.worker
        buffers = dict(self._model.named_buffers(remove_duplicate=False))
        copies = {name: carried_copy(buffers[name]) for name in self.saved}
        self._sent = fingerprints(copies) if worker.rank == 0 else {}
        fitting = set(copies)
        for name, last in self._unsaved.items():
            copy = carried_copy(buffers[name]) if name in buffers else None
            if copy is not None and _is_like(copy, last):
                self._unsaved[name] = copy
                fitting.add(name)
        copies |= self._unsaved
        handles = {name: worker.broadcast(name, copy) for name, copy in copies.items()}

        def take() -> None:
            for name in fitting if worker.rank != 0 else ():
                handles[name].wait()
                restore(buffers[name], copies[name])

        return take

    def store(self, *, now: bool = False) -> None:
        """Sends the shards, in the open round, those of rank 0's that they lack."""
        self._steps_to_store -= 1
        if self._job.worker.rank != 0 or (self._steps_to_store > 0 and not now):
            return
        self._steps_to_store = _STEPS_BETWEEN_STORES if self._job.settings.may_skip else 1
        copies = {name: carried_copy(self._model.get_buffer(name)) for name in self.saved}
        before, self._sent = self._sent, fingerprints(copies)
        for name, copy in copies.items():
            if self._sent[name] != before.get(name):
                self._job.worker.store(name, copy)

    def exchange(self, *, now: bool = False) -> Callable[[], None]:
        """Does both in one round."""
        if not self._job.settings.elastic and not self.left_to_ddp:
            return self.share()
        self.store(now=now)
        return lambda: None


def _is_like(first: torch.Tensor, second: torch.Tensor) -> bool:
    return (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)
