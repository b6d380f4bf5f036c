"""Leaves the mean gradients in `.grad` when a backward pass ends, as DDP does."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Parameter

from banyan._errors import refusal
from banyan._options import Settings
from banyan.torch._averager import Averager

_USED = "banyan.used"  # 1 for each parameter that has a gradient.
_NEEDED = "banyan.needed"


class _Watched(Parameter):
    """A parameter's class from the first backward pass until its `.grad` is looked at."""

    @property
    def grad(self) -> Any:
        object.__setattr__(self, "__class__", Parameter)
        return self.grad

    @grad.setter
    def grad(self, value: Any) -> None:
        object.__setattr__(self, "__class__", Parameter)
        self.grad = value


class WholeGradient:
    def __init__(
        self,
        settings: Settings,
        parameters: dict[str, Parameter],
        groups: Callable[[], object] | None,
    ) -> None:
        """With `groups`, it watches the first step for `was_needed`."""
        self._parameters, self._groups = parameters, groups
        notes = {_USED: torch.zeros(len(parameters)), _NEEDED: torch.zeros(1)}
        self._averager = Averager(settings, None, {**parameters, **notes}, exact=notes.keys())
        self._started: set[str] = set()
        self._passes = 0
        self._first_groups: object = None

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
        """Whether any rank has looked at a gradient, changed a rate, or done a second pass."""
        needed = self._passes > 1
        if self._passes > 0 and self._groups is not None:
            needed |= self._first_groups != self._groups()
            needed |= any(type(each) is not _Watched for each in self._parameters.values())
        self._groups = None
        self._set_class(Parameter)
        vote = torch.tensor([float(needed)])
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
        if self._passes == 1 and self._groups is not None:
            self._first_groups = self._groups()
            self._set_class(_Watched)

    def _set_class(self, kind: type[Parameter]) -> None:
        for parameter in self._parameters.values():
            object.__setattr__(parameter, "__class__", kind)
