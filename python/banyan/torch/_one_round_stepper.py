"""The fast way to step: each gradient leaves when it is ready, and the shards step it at once.

By the time that the program calls `step`, the step has been taken. So whatever the program has
changed since the backward pass began comes too late, and is refused where it can be seen.
"""

import torch
from torch.nn.parallel import DistributedDataParallel

from banyan._declaration import Optimizer
from banyan._errors import InvalidArgumentError, refusal
from banyan.torch import _arrival
from banyan.torch._fingerprint import fingerprint
from banyan.torch._shard_model import ShardModel
from banyan.torch._stepper import Stepper, at_end_of_pass, dense_gradient, owner_of

_REMEDY = "; for that, DistributedOptimizer needs average_first=True"


class _Seal:
    """Tells whether a gradient has changed. It hashes none on a GPU, which would stall the pass."""

    def __init__(self, gradient: torch.Tensor) -> None:
        self._gradient, self._mark = gradient, self._mark_of(gradient)

    def holds_for(self, gradient: torch.Tensor | None) -> bool:
        return gradient is self._gradient and self._mark == self._mark_of(self._gradient)

    @staticmethod
    def _mark_of(gradient: torch.Tensor) -> tuple[int, int]:
        return gradient._version, fingerprint(gradient) if gradient.is_cpu else 0


class OneRoundStepper(Stepper):
    def __init__(self, shards: ShardModel, *, overlap: bool) -> None:
        super().__init__(shards, overlap=overlap)
        self._groups: list[Optimizer] | None = None  # The settings are fixed once a step has begun.
        self._sealed: dict[str, _Seal] = {}
        self._ever_pushed: set[str] = set()
        self._others: dict[str, int] = {}  # These are the versions of parameters with no stepper.

    @property
    def begun(self) -> bool:
        return self._groups is not None

    def step(self) -> None:
        """Parameters change only from here on, so the backward pass never sees a new value."""
        shards = self.shards
        self._check_unchanged() if self.begun else self._begin()
        take_buffers = shards.buffers.exchange()
        for name, parameter in reversed(shards.stepped.items()):
            if name not in self._sealed:
                if parameter.grad is None and self.keeps_zeros and name in self._ever_pushed:
                    parameter.grad = torch.zeros_like(parameter)
                self._push(name, parameter)
        for table in shards.tables.values():
            if (rows := table.gradient.current()) is not None:
                table.push(rows)
        names = [
            name
            for name, each in shards.stepped.items()
            if each.requires_grad or name in self._sealed
        ]
        viewed = self._with_views(names)
        pulls = {name: shards.worker.pull(name, shards.stepped[name].data) for name in names}
        for sent in self._own:
            sent.grad = None  # The gradient is still being sent.
        self._sealed, self._groups = {}, None
        shards.end_step(pulls, take_buffers, overlap=self._overlap)
        _arrival.await_all(viewed)

    def _begin(self) -> None:
        shards = self.shards
        others = {
            name: each._version
            for name, each in shards.parameters.items()
            if each.requires_grad and owner_of(each) is None
        }
        for name, version in others.items():
            if version != self._others.get(name, version):
                raise refusal(
                    name, f"it has changed outside this optimizer, with no averaging{_REMEDY}"
                )
        self._others = others
        shards.send_changes(
            name
            for name, each in shards.stepped.items()
            if each.requires_grad or each.grad is not None
        )
        self._groups = shards.groups()

    def _check_unchanged(self) -> None:
        shards = self.shards
        for index, (old, new) in enumerate(zip(self._groups or (), shards.groups(), strict=True)):
            if old != new:
                raise InvalidArgumentError(
                    f"parameter group {index} changed between backward() and step(){_REMEDY}"
                )
        gradients = {name: each.grad for name, each in shards.stepped.items()}
        gradients |= {name: each.module.stand_in.grad for name, each in shards.tables.items()}
        for name, seal in self._sealed.items():
            if not seal.holds_for(gradients[name]):
                raise refusal(
                    name, f"its gradient was sent, and then changed, as by clipping{_REMEDY}"
                )
        on_host = (
            name for name in self._sealed if name in shards.stepped and shards.stepped[name].is_cpu
        )
        for line in shards.changes(shards.written(on_host)):
            raise InvalidArgumentError(
                f"the program has {line} between backward() and step(){_REMEDY}"
            )

    def _on_gradient(self, name: str, parameter: torch.Tensor) -> None:
        if self.accumulating or name not in self.shards.stepped:
            return
        if not self.begun:
            self._begin()
        self._push(name, parameter)

    def _push(self, name: str, parameter: torch.Tensor) -> None:
        if (gradient := dense_gradient(name, parameter)) is None:
            return
        if name in self._sealed:
            why = "it has a second gradient before step(); accumulate under no_sync(), or to skip"
            raise refusal(name, f"{why} steps, give DistributedOptimizer average_first=True")
        if gradient.is_cpu and not gradient.sum(dtype=torch.float32).isfinite():
            raise refusal(
                name, f"its gradient is not finite, and one round cannot skip a step{_REMEDY}"
            )
        self.shards.worker.push(name, gradient)
        self._ever_pushed.add(name)
        self._sealed[name] = _Seal(gradient)

    def _end_pass(self) -> None:
        at_end_of_pass(self._seal_rows)

    def _seal_rows(self) -> None:
        for name, table in self.shards.tables.items():
            table.gradient.put_back(table.gradient.aside)
            if table.module.stand_in.grad is not None and not self.accumulating:
                if not self.begun:
                    self._begin()
                self._sealed[name] = _Seal(table.module.stand_in.grad)

    def _before_ddp_forward(self, model: DistributedDataParallel) -> None:
        raise InvalidArgumentError(
            "the model is in a DistributedDataParallel, which averages gradients that have "
            f"already left{_REMEDY}"
        )
