"""The hook, for a model that a framework wraps in DDP where the program cannot see it."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakSet

import torch
from torch.nn.parallel import DistributedDataParallel

from banyan._errors import InvalidArgumentError
from banyan._keywords import Options
from banyan._options import Settings
from banyan._place import find_place
from banyan.torch._ddp import DdpWatch
from banyan.torch._hook import Hook, register

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Attachment:
    """`attach` returns this handle. The rank leaves Banyan's job on `close`, or at exit."""

    def __init__(self, model: torch.nn.Module, local_reduce: bool | None, options: Options) -> None:
        self._settings = Settings.of(options)
        self._local_reduce, self._options = local_reduce, options
        self._hook: Hook | None = None
        self._served: WeakSet[DistributedDataParallel] = WeakSet()
        self._watch = DdpWatch(model.parameters(), self._on_forward)
        self._guards = [
            parameter.register_post_accumulate_grad_hook(self._refuse_to_train_alone)
            for parameter in model.parameters()
            if parameter.requires_grad
        ]

    def close(self) -> None:
        self._watch.remove()
        self._drop_guards()
        if self._hook is not None:
            self._hook.close()

    def _on_forward(self, model: DistributedDataParallel) -> None:
        if model in self._served:
            return
        self._drop_guards()
        # Frameworks make a new DDP each time that they start to train.
        if self._hook is None or not self._hook._move_to(model):
            if self._hook is not None:
                self._hook.close()
            self._hook = register(model, local_reduce=self._local_reduce, **self._options)
        self._served.add(model)

    def _refuse_to_train_alone(self, parameter: torch.Tensor) -> None:
        if (workers := find_place(self._settings).workers) > 1:
            raise InvalidArgumentError(
                f"the model has a gradient and is in no DistributedDataParallel, so each of the "
                f"{workers} ranks would train alone; have the framework use DDP, or wrap the "
                "optimizer in banyan.torch.DistributedOptimizer"
            )

    def _drop_guards(self) -> None:
        while self._guards:
            self._guards.pop().remove()


def attach(
    model: torch.nn.Module, *, local_reduce: bool | None = None, **options: Unpack[Options]
) -> Attachment:
    """Has Banyan average the model's gradients, under a framework that wraps it in DDP later.

    Every rank calls it. It calls `register` at that DDP's first forward pass, or with one rank and
    no DDP does nothing.
    """
    if not isinstance(model, torch.nn.Module):
        raise InvalidArgumentError(f"it takes the model, not {type(model).__name__}")
    return Attachment(model, local_reduce, options)
