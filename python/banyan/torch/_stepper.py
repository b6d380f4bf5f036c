"""The rounds of a model that the shards step: one for each step."""

from collections.abc import Sequence
from dataclasses import fields

import torch
from torch.nn import Parameter

from banyan._declaration import Optimizer, Tensor
from banyan._errors import InvalidArgumentError, refusal
from banyan._launch import Cluster
from banyan._options import Settings
from banyan._worker import Handle, Worker
from banyan.torch import _arrival
from banyan.torch._declaration import carried_copy, parameter_tensors, saved_buffers

_REMEDY = "; for that, give DistributedOptimizer average_first=True"


class Stepper:
    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        model: torch.nn.Module,
        stepped: dict[str, tuple[Parameter, int]],
        groups: Sequence[Optimizer],
        with_buffers: bool,
    ) -> None:
        self._model = model
        self._parameters = {name: parameter for name, (parameter, _) in stepped.items()}
        self._groups = list(groups)
        self._elastic = settings.elastic
        self._buffers = saved_buffers(model) if with_buffers else []
        self._pushed: dict[str, tuple[torch.Tensor, int]] = {}
        self._broadcasts: list[tuple[str, torch.Tensor, Handle]] = []
        self._begun = False
        self._last: Handle | None = None
        self._versions: dict[str, int] = {}

        copies = {name: carried_copy(name, model.get_buffer(name)) for name in self._buffers}
        buffers = {name: Tensor(copy, priority=3, exact=True) for name, copy in copies.items()}
        self.worker = Worker(settings, cluster)
        try:
            self.worker.declare(parameter_tensors(model, stepped) | buffers, groups)
        except BaseException:
            self.worker._abort()
            raise
        for name, copy in copies.items():
            model.get_buffer(name).data.copy_(copy)
        self._versions = {name: each._version for name, each in self._parameters.items()}

    def accept_loaded_values(self) -> None:
        """Until the next step, the caller may write into the parameters what the shards have."""
        self._versions.clear()

    def begin(self, groups: Sequence[Optimizer]) -> None:
        """Comes before the step's first push, and does nothing new after it."""
        for index, (old, new) in enumerate(zip(self._groups, groups, strict=True)):
            if self._begun and old != new:
                why = f"parameter group {index} changed between backward() and step(){_REMEDY}"
                raise InvalidArgumentError(why)
            for field in fields(old)[1:]:
                if getattr(old, field.name) != getattr(new, field.name):
                    why = f"its {field.name} has changed, and only the learning rate can"
                    raise InvalidArgumentError(f"parameter group {index}: {why}")
        if self._begun:
            return
        for name, version in self._versions.items():
            if self._parameters[name]._version != version:
                raise refusal(
                    name, "the shards own its value; set it before wrapping the optimizer"
                )
        for index, group in enumerate(groups):
            self.worker.set_learning_rate(group.learning_rate, index)
            self._groups[index] = group
        self._begun = True
        for name in self._buffers:
            copy = carried_copy(name, self._model.get_buffer(name))
            if not self._elastic:
                self._broadcasts.append((name, copy, self.worker.broadcast(name, copy)))
            elif self.worker.rank == 0:  # Nobody may depend on a rank that can leave.
                self.worker.store(name, copy)

    @property
    def begun(self) -> bool:
        return self._begun

    def push(self, name: str) -> None:
        gradient = self._parameters[name].grad
        if gradient is None:
            return
        if name in self._pushed:
            why = "it has a second gradient before step(); accumulate under no_sync(), or to skip"
            raise refusal(name, why + " steps, give DistributedOptimizer average_first=True")
        if gradient.is_sparse:
            raise refusal(name, "sparse gradients are not supported")
        self.worker.push(name, gradient)
        self._pushed[name] = (gradient, gradient._version)

    def end(self, overlap: bool) -> None:
        """Parameters change only from here on, so the backward pass never sees a new value."""
        for name, (gradient, version) in self._pushed.items():
            if self._parameters[name].grad is not gradient or gradient._version != version:
                why = "its gradient was sent, and then changed, as by clipping"
                raise refusal(name, why + _REMEDY)
        self.synchronize()
        for name in reversed(self._parameters):
            if name not in self._pushed:
                self.push(name)
        for name, parameter in self._parameters.items():
            if parameter.requires_grad or name in self._pushed:
                _arrival.expect(parameter, self.worker.pull(name, parameter.data))
            parameter.grad = None  # It is still being sent.
        self._last = self.worker.end_round()
        self._versions = {name: each._version for name, each in self._parameters.items()}
        self._pushed, self._begun = {}, False
        broadcasts, self._broadcasts = self._broadcasts, []
        for name, copy, handle in broadcasts if self.worker.rank != 0 else []:
            handle.wait()
            self._model.get_buffer(name).data.copy_(copy)
        if not overlap:
            self.synchronize()

    def synchronize(self) -> None:
        _arrival.await_all(self._parameters.values())
        if self._last is not None:
            self._last.wait()
