"""The rounds of a model that the shards step: one for each step."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, replace

import torch
from torch.nn import Parameter
from torch.utils.hooks import RemovableHandle

from banyan._declaration import Optimizer, Tensor
from banyan._errors import InvalidArgumentError, TableFullError, refusal
from banyan._launch import Cluster
from banyan._options import Settings
from banyan._worker import Handle, Worker
from banyan.torch import _arrival
from banyan.torch._declaration import carried_copy, parameter_tensors, saved_buffers
from banyan.torch._embedding import embeddings_of

_REMEDY = "; for that, give DistributedOptimizer average_first=True"
# A round that stores cannot detach a slow worker, so where rounds may skip a rank, few store.
_STEPS_BETWEEN_STORES = 100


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
        self.may_skip = settings.relaxation not in ("", "staleness")
        self._steps_to_store = 0
        self._buffers = saved_buffers(model) if with_buffers else []
        self._pushed: dict[str, tuple[torch.Tensor, int]] = {}
        self._begun = False
        self._last: Handle | None = None
        self._ever_pushed: set[str] = set()
        self._insisting: RemovableHandle | None = None
        self.keeps_zeros = False  # As after zero_grad(set_to_none=False).
        # One that another optimizer steps would drift apart between the ranks.
        self._guarded = {
            name: each for name, each in model.named_parameters() if each.requires_grad
        } | self._parameters

        copies = {name: carried_copy(name, model.get_buffer(name)) for name in self._buffers}
        buffers = {name: Tensor(copy, priority=3, exact=True) for name, copy in copies.items()}
        self._embeddings = embeddings_of(model)
        numbered = enumerate(self._embeddings.items(), len(groups) - len(self._embeddings))
        tables = {name: replace(each._table, group=group) for group, (name, each) in numbered}
        self.worker = Worker(settings, cluster)
        try:
            self.worker.declare({**parameter_tensors(model, stepped), **buffers, **tables}, groups)
        except BaseException:
            self.worker._abort()
            raise
        for name, embedding in self._embeddings.items():
            embedding._place = (self.worker, name)
        for name, copy in copies.items():
            model.get_buffer(name).data.copy_(copy)
        self._versions = {name: each._version for name, each in self._guarded.items()}
        # Until the first step, where the job was under way.
        resumed = self._parameters if self.worker.round > 0 else {}
        self._resumed = {name: each.data.to("cpu", copy=True) for name, each in resumed.items()}

    def insist_on_shards_values(self) -> bool:
        """Undoes what the caller loads into the model before the first step, if that is to come."""

        def undo(*_: object) -> None:
            for name, value in self._resumed.items():
                self._parameters[name].data.copy_(value)

        undo()
        if self._resumed and self._insisting is None:
            self._insisting = self._model.register_load_state_dict_post_hook(undo)
        return bool(self._resumed)

    def accept_loaded_values(self) -> None:
        """Until the next step, the caller may write into the parameters what the shards have."""
        self._versions.clear()

    def begin(self, groups: Sequence[Optimizer]) -> None:
        """Comes before the step's first push, and does nothing new after it."""
        for index, (old, new) in enumerate(zip(self._groups, groups, strict=True)):
            if self._begun and old != new:
                why = (
                    f"{self._describe_group(index)} changed between backward() and step(){_REMEDY}"
                )
                raise InvalidArgumentError(why)
            if type(old) is not type(new):
                raise InvalidArgumentError(f"{self._describe_group(index)} has another optimizer")
            for field in fields(old)[1:]:
                if getattr(old, field.name) != getattr(new, field.name):
                    why = f"its {field.name} has changed, and only the learning rate can"
                    raise InvalidArgumentError(f"{self._describe_group(index)}: {why}")
        if self._begun:
            return
        for name, version in self._versions.items():
            if self._guarded[name]._version == version:
                continue
            if name not in self._parameters:
                raise refusal(name, "it has changed outside this optimizer, with no averaging")
            raise refusal(name, "the shards own its value; set it before wrapping the optimizer")
        self._resumed = {}
        if self._insisting is not None:
            self._insisting.remove()
        for index, group in enumerate(groups):
            self.worker.set_learning_rate(group.learning_rate, index)
            self._groups[index] = group
        self._begun = True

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
        # Looking at a GPU's would stall the backward pass.
        if not gradient.is_cuda and not gradient.sum(dtype=torch.float32).isfinite():
            raise refusal(
                name, "its gradient is not finite, and one round cannot skip a step" + _REMEDY
            )
        self.worker.push(name, gradient)
        self._ever_pushed.add(name)
        self._pushed[name] = (gradient, gradient._version)

    def end(self, overlap: bool) -> None:
        """Parameters change only from here on, so the backward pass never sees a new value."""
        for name, (gradient, version) in self._pushed.items():
            if self._parameters[name].grad is not gradient or gradient._version != version:
                why = "its gradient was sent, and then changed, as by clipping"
                raise refusal(name, why + _REMEDY)
        self.synchronize()
        self._steps_to_store -= 1
        broadcasts = self._send_buffers() if self._steps_to_store <= 0 else []
        for name, parameter in reversed(self._parameters.items()):
            if name not in self._pushed:
                if parameter.grad is None and self.keeps_zeros and name in self._ever_pushed:
                    parameter.grad = torch.zeros_like(parameter)
                self.push(name)
        for name, parameter in self._parameters.items():
            if parameter.requires_grad or name in self._pushed:
                _arrival.expect(parameter, self.worker.pull(name, parameter.data))
            parameter.grad = None  # It is still being sent.
        for embedding in self._embeddings.values():
            embedding._push()
        self._last = self.worker.end_round()
        self._versions = {name: each._version for name, each in self._guarded.items()}
        self._pushed, self._begun = {}, False
        self._take_buffers(broadcasts)
        if not overlap:
            self.synchronize()

    def pull_exactly(self) -> None:
        if self._begun:
            raise InvalidArgumentError("all ranks cannot synchronize between backward() and step()")
        self.synchronize()
        self.worker.make_round_exact()
        broadcasts = self._send_buffers()
        for name, parameter in self._parameters.items():
            self.worker.pull(name, parameter.data)
        self._last = self.worker.end_round()
        self._take_buffers(broadcasts)

    def synchronize(self) -> None:
        _arrival.await_all(self._parameters.values())
        if self._last is None:
            return
        try:
            self._last.wait()
        except TableFullError as error:
            self._last = None
            warnings.warn(str(error), RuntimeWarning, stacklevel=1)

    def _describe_group(self, index: int) -> str:
        table = index - (len(self._groups) - len(self._embeddings))
        return f"parameter group {index}" if table < 0 else f"table {[*self._embeddings][table]!r}"

    def _take_buffers(self, broadcasts: list[tuple[str, torch.Tensor, Handle]]) -> None:
        for name, copy, handle in broadcasts if self.worker.rank != 0 else []:
            handle.wait()
            self._model.get_buffer(name).data.copy_(copy)

    def _send_buffers(self) -> list[tuple[str, torch.Tensor, Handle]]:
        self._steps_to_store = _STEPS_BETWEEN_STORES if self.may_skip else 1
        broadcasts = []
        for name in self._buffers:
            copy = carried_copy(name, self._model.get_buffer(name))
            if not self._elastic:
                broadcasts.append((name, copy, self.worker.broadcast(name, copy)))
            elif self.worker.rank == 0:  # Nobody may depend on a rank that can leave.
                self.worker.store(name, copy)
        return broadcasts
