"""What both ways of stepping share: following the backward passes of a model."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from banyan._errors import InvalidArgumentError, refusal
from banyan.torch import _arrival
from banyan.torch._ddp import DdpWatch
from banyan.torch._shard_model import ShardModel
from banyan.torch._table import ShardTable
from banyan.torch._tensors import FLOATS, hook_gradient, run_last

_open: list["Stepper"] = []


class Stepper(ABC):
    """A Stepper sees every pass that reaches any of the model's parameters, whoever steps them."""

    def __init__(self, shards: ShardModel, *, overlap: bool) -> None:
        self.shards = shards
        modules = list(shards.model.modules())
        self._overlap = overlap and not any(map(_is_compiled, modules))
        self._in_no_sync = False
        self.keeps_zeros = False  # zero_grad(set_to_none=False) sets this flag.
        self._pass: Callable[[], object] = lambda: None
        self._tables: dict[torch.Tensor, ShardTable] = {
            each.module.stand_in: each for each in shards.tables.values()
        }
        self._own: set[torch.Tensor] = {*shards.stepped.values(), *self._tables}
        self._parameters = set(shards.model.parameters())
        self._hooks: list[RemovableHandle] = []
        self._last_hooks: dict[torch.Tensor, RemovableHandle] = {}
        for name, each in shards.model.named_parameters():
            if each.dtype in FLOATS:
                self._hooks += hook_gradient(
                    each, partial(self._before_gradient, each), partial(self._after_gradient, name)
                )
                self._last_hooks[each] = self._hooks[-1]
        owners = [each for each in modules if each._parameters] if self._overlap else []
        self._hooks += [each.register_forward_pre_hook(_arrival.await_own) for each in owners]
        self._watch = DdpWatch(shards.model.parameters(), self._before_ddp_forward)
        _open.append(self)

    @abstractmethod
    def step(self) -> None: ...

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        before, self._in_no_sync = self._in_no_sync, True
        try:
            yield
        finally:
            self._in_no_sync = before

    @property
    def accumulating(self) -> bool:
        """As under DDP, `no_sync` holds for the whole model, and so for its other optimizers."""
        return any(
            each._in_no_sync and not each._parameters.isdisjoint(self._parameters) for each in _open
        )

    def close(self) -> None:
        if self in _open:
            _open.remove(self)
        self._watch.remove()
        for hook in self._hooks:
            hook.remove()

    def _with_views(self, names: Iterable[str]) -> list[torch.Tensor]:
        """Returns the weights that `step` must await even with overlap. Call it before pulling."""
        self.shards.worker._native.release_arrays()
        weights = (self.shards.stepped[name] for name in names if self._overlap)
        return [each for each in weights if not _arrival.can_wait(each)]

    def _begin_pass(self) -> None:
        for table in self._tables.values():
            table.gradient.set_aside()

    @abstractmethod
    def _on_gradient(self, name: str, parameter: torch.Tensor) -> None: ...

    @abstractmethod
    def _end_pass(self) -> None:
        """The autograd engine calls it once all gradients are there."""

    @abstractmethod
    def _before_ddp_forward(self, model: DistributedDataParallel) -> None: ...

    def _before_gradient(self, parameter: torch.Tensor, gradient: torch.Tensor) -> None:
        run_last(parameter, self._last_hooks[parameter])
        if self._pass() is None:
            self._begin_pass()
            # The engine lets go of its callbacks when the pass is over, also after an exception.
            callback = partial(self._end_pass)
            self._pass = weakref.ref(callback)
            at_end_of_pass(callback)

    def _after_gradient(self, name: str, parameter: torch.Tensor) -> None:
        if parameter in self._tables:
            self._tables[parameter].gradient.accumulate()
        self._on_gradient(name, parameter)


def at_end_of_pass(callback: Callable[[], None]) -> None:
    """Queues a callback. One that another callback queues runs after all of the pass's own."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def owner_of(parameter: torch.Tensor) -> Stepper | None:
    """Returns the newest stepper that steps the parameter."""
    return next((each for each in reversed(_open) if parameter in each._own), None)


def open_steppers() -> list[Stepper]:
    return _open


def dense_gradient(name: str, parameter: torch.Tensor) -> torch.Tensor | None:
    gradient = parameter.grad
    if gradient is not None and gradient.layout != torch.strided:
        raise refusal(name, "sparse gradients are not supported; use banyan.torch.Embedding")
    return gradient


def _is_compiled(module: torch.nn.Module) -> bool:
    """Whether the module is compiled, and so reads parameters in ways that cannot wait."""
    compiled = hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None)
    return bool(compiled) or isinstance(module, torch.jit.ScriptModule)


def refuse_unfinished_pass() -> None:
    raise InvalidArgumentError(
        "a backward pass was cut short after some of its gradients had left, so the ranks are no "
        "longer in step; start the program again"
    )
