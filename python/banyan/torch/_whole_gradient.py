"""Leaves the mean gradients in `.grad` when a backward pass ends, as DDP does."""

from collections.abc import Callable

import torch
from torch.nn import Parameter

from banyan._errors import refusal
from banyan._options import Settings
from banyan.torch._averager import Averager

_USED = "banyan.used"  # 1 for each parameter that has a gradient.
_NEEDED = "banyan.needed"


class WholeGradient:
    def __init__(
        self, settings: Settings, parameters: dict[str, Parameter], groups: Callable[[], object]
    ) -> None:
        self._parameters, self._groups = parameters, groups
        notes = {_USED: torch.zeros(len(parameters)), _NEEDED: torch.zeros(1)}
        self._averager = Averager(settings, None, {**parameters, **notes}, exact=notes.keys())
        self._started: set[str] = set()
        self._passes = 0
        self._left: object = None  # What the first pass left.

    def add(self, name: str) -> None:
        """Comes within a backward pass, when the parameter's gradient is ready."""
        if name in self._started:
            raise refusal(
                name, "it has two gradients in one pass; checkpoint with use_reentrant=False"
            )
        if not self._started:
            torch.autograd.Variable._execution_engine.queue_callback(self._finish)
        self._start(name, self._parameters[name].grad)

    def was_needed(self) -> bool:
        """At the first step: whether any rank has done a second pass, or changed its result."""
        vote = torch.tensor([float(self._passes > 1 or self._left not in (None, self._state()))])
        self._averager.start([(_NEEDED, vote)])
        self._averager.finish()
        return bool(vote > 0)

    def close(self) -> None:
        self._averager.worker.close()

    def abort(self) -> None:
        self._averager.worker._abort()

    def _start(self, name: str, gradient: torch.Tensor | None) -> None:
        assert gradient is not None
        if gradient.is_sparse:
            raise refusal(name, "sparse gradients are not supported")
        self._started.add(name)
        self._averager.start([(name, gradient)])

    def _finish(self) -> None:
        used = torch.tensor([float(each.grad is not None) for each in self._parameters.values()])
        zeros = {}
        for name, parameter in reversed(self._parameters.items()):
            if name in self._started or not parameter.requires_grad:
                continue
            if parameter.grad is None:
                zeros[name] = torch.zeros_like(parameter)
            self._start(name, zeros.get(name, parameter.grad))
        self._started.clear()
        self._averager.start([(_USED, used)])
        self._averager.finish()
        for (name, parameter), share in zip(self._parameters.items(), used.tolist(), strict=True):
            if name in zeros and share > 0:
                parameter.grad = zeros[name]
        self._passes += 1
        if self._passes == 1:
            self._left = self._state()

    def _state(self) -> object:
        """The sums show changes made through `.data`, which leave the version as it is."""
        gradients = [each.grad for each in self._parameters.values() if each.grad is not None]
        sums = [repr(each.abs().sum(dtype=torch.float32).item()) for each in gradients]
        return [(id(each), each._version) for each in gradients], sums, self._groups()
