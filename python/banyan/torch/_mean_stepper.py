"""The default way to step, in which `.grad` is the mean over all ranks, as under DDP.

Each backward pass is a round that averages, and the shards hold its means. A step is another round.
Where the program has only scaled a gradient, the factor alone goes up in it.
"""

import hashlib
from collections.abc import Mapping
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch._C._distributed_c10d import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from banyan._errors import InvalidArgumentError, refusal
from banyan.torch import _arrival
from banyan.torch._averager import clear_feedback
from banyan.torch._declaration import check_ddp_ignores_nothing
from banyan.torch._fingerprint import fingerprints
from banyan.torch._row_means import mean_rows
from banyan.torch._rows import Rows
from banyan.torch._shard_model import USED, ShardModel
from banyan.torch._stepper import (
    Stepper,
    at_end_of_pass,
    dense_gradient,
    open_steppers,
    owner_of,
    refuse_unfinished_pass,
)
from banyan.torch._tensors import all_finite, own_copy

_PASS = "a backward pass"

# For each DDP that has been seen, `_yields` says whether it leaves the averaging to Banyan.
_yields: WeakKeyDictionary[DistributedDataParallel, bool] = WeakKeyDictionary()


class MeanStepper(Stepper):
    def __init__(self, shards: ShardModel, *, overlap: bool) -> None:
        super().__init__(shards, overlap=overlap)
        # Gradients that have had their step stay readable until the next pass.
        self._spent: WeakValueDictionary[torch.Tensor, torch.Tensor] = WeakValueDictionary()
        # These gradients are copies, since the program and a DDP may both write into `.grad`.
        self._sending: dict[str, torch.Tensor] | None = None
        self._held: dict[str, torch.Tensor] = {}
        self._held_rows: dict[str, tuple[Rows, Rows | None]] = {}  # Each pair is (mean, own part).
        self._ddp_syncs = True
        self._hooks += shards.buffers.share_before_forward(lambda: self.accumulating)

    def step(self) -> None:
        shards, worker = self.shards, self.shards.worker
        if self._sending is not None:
            refuse_unfinished_pass()
        given = {name: dense_gradient(name, each) for name, each in shards.stepped.items()}
        gradients = {name: each.detach() for name, each in given.items() if each is not None}
        held, self._held = self._held, {}
        scales = _scales(gradients, held)
        del held
        replaced = fingerprints(
            {name: each for name, each in gradients.items() if name not in scales}
        )
        rows, row_lines = self._rows_to_push()
        shards.send_changes(gradients)
        names = hashlib.sha256(repr(list(gradients)).encode()).hexdigest()[:8]
        worker.set_intent(
            [
                "a step",
                f"gradients for {len(gradients)} tensors ({names})",
                *(
                    f"its own gradient for tensor {name!r} ({each:x})"
                    for name, each in replaced.items()
                ),
                *row_lines,
            ],
            auxiliary=False,
            scales=[scales.get(name, 0) for name in shards.parameters],
        )
        viewed = self._with_views(gradients)
        pulls = {}
        for name, gradient in gradients.items():
            if name in scales:
                pulls[name] = worker.step_held(name, shards.stepped[name].data)
            else:
                pulls[name] = worker.pull(name, shards.stepped[name].data)
                worker.push_shared(name, own_copy(gradient) if self._overlap else gradient)
        for name, each in rows.items():
            shards.tables[name].push(each)
        shards.buffers.store()
        shards.end_step(pulls, overlap=self._overlap)
        _arrival.await_all(viewed)
        self._spent = WeakValueDictionary(
            {each: each.grad for each in self._own if each.grad is not None}
        )
        self._ddp_syncs = True

    def _rows_to_push(self) -> tuple[dict[str, Rows], list[str]]:
        """The shards hold no mean for a table, so each rank pushes its own part, scaled alike."""
        held, self._held_rows = self._held_rows, {}
        pushes, lines = {}, []
        for name, table in self.shards.tables.items():
            if (rows := table.gradient.current()) is None:
                continue
            mean, own = held.get(name, (None, None))
            same_keys = mean is not None and mean.keys is rows.keys
            scales = _scales({name: rows.values}, {name: mean.values} if mean and same_keys else {})
            if name not in scales:
                lines.append(f"its own gradient for table {name!r} ({rows.summary()})")
                pushes[name] = rows
                continue
            lines.append(f"scaled the gradient of table {name!r} by {scales[name]:.3g}")
            if own is not None:
                pushes[name] = Rows(own.keys, own.values * scales[name])
        return pushes, lines

    def _begin_pass(self) -> None:
        if self._sending is not None:
            refuse_unfinished_pass()
        spent = {each: gradient for each, gradient in self._spent.items() if each.grad is gradient}
        self._spent.clear()
        # A gradient that the program has zeroed stays, since a zero one still moves a weight.
        for parameter, any_set in zip(
            spent, _values([each.any() for each in spent.values()]), strict=True
        ):
            if any_set:
                parameter.grad = None
        super()._begin_pass()

    def _on_gradient(self, name: str, parameter: torch.Tensor) -> None:
        if self.accumulating or not self._ddp_syncs:
            return
        if self._sending is None:
            self.shards.synchronize()
            self._held, self._sending = {}, {}
            self.shards.job.begin_auxiliary_round([_PASS])
        if name in self._sending:
            raise refusal(
                name, "it has two gradients in one pass; checkpoint with use_reentrant=False"
            )
        if _averager_of(parameter) is self and name in self.shards.parameters:
            self._send(self._sending, name, parameter)

    def _send(self, sending: dict[str, torch.Tensor], name: str, parameter: torch.Tensor) -> None:
        gradient = dense_gradient(name, parameter)
        mean = parameter.new_zeros(parameter.shape) if gradient is None else own_copy(gradient)
        self.shards.worker.all_reduce(name, sending.setdefault(name, mean))

    def _end_pass(self) -> None:
        """Every optimizer ends its round before any waits, and DDP finishes before any writes."""
        if (sending := self._sending) is None:
            at_end_of_pass(self._put_own_rows_back)
            return
        parameters = self.shards.parameters
        used = torch.tensor(
            [float(each.grad is not None) for each in parameters.values()], device="cpu"
        )
        for name, parameter in reversed(parameters.items()):
            if name not in sending and parameter.requires_grad and _averager_of(parameter) is self:
                self._send(sending, name, parameter)
        self.shards.worker.all_reduce(USED, used)
        take_buffers = self.shards.buffers.share()
        wait = self.shards.job.end_auxiliary_round()

        def finish() -> None:
            wait()
            self._sending = None
            take_buffers()
            shares = zip(parameters, used.tolist(), strict=True)
            self._take_means(
                {name: sending[name] for name, share in shares if share > 0 and name in sending}
            )
            self._average_rows()

        at_end_of_pass(finish)

    def _take_means(self, means: dict[str, torch.Tensor]) -> None:
        for name, mean in means.items():
            parameter = self.shards.parameters[name]
            if parameter.grad is None:
                parameter.grad = torch.empty_like(parameter)
            parameter.grad.data.copy_(mean)
        if self.shards.job.settings.lossy and not all_finite(means.values()):
            with self.shards.job.auxiliary_round(["an overflow"]):
                clear_feedback(self.shards.worker, means)
        else:
            self._held = {name: mean for name, mean in means.items() if name in self.shards.stepped}

    def _put_own_rows_back(self) -> None:
        for table in self._tables.values():
            table.gradient.put_back(table.gradient.aside)

    def _average_rows(self) -> None:
        if not (tables := list(self._tables.values())):
            return
        own = [each.gradient.aside for each in tables]
        means = mean_rows(self.shards.job, own, [each.module._table.width for each in tables])
        self._held_rows = {}
        for table, mean, part in zip(tables, means, own, strict=True):
            table.gradient.put_back(mean)
            if mean is not None:
                self._held_rows[table.name] = (mean, part)

    def _before_ddp_forward(self, model: DistributedDataParallel) -> None:
        if model._join_config.enable:
            raise InvalidArgumentError(
                "DDP's join() cannot go with DistributedOptimizer; give that min_workers, and "
                "close it at a rank that runs out of batches"
            )
        if model not in _yields:
            # With a hook of the program's own, DDP's result is what the program wants.
            _yields[model] = not model._get_ddp_logging_data().get("comm_hook")
            if _yields[model]:
                model.register_comm_hook(model.process_group, _leave_to_banyan)
        if model.process_group.size() != self.shards.worker.workers:
            raise InvalidArgumentError(
                f"DDP has {model.process_group.size()} ranks, and the DistributedOptimizer "
                f"{self.shards.worker.workers}; wrap the optimizer after the process group is made"
            )
        check_ddp_ignores_nothing(model.parameters_to_ignore)
        self._ddp_syncs = model.require_backward_grad_sync and _yields[model]
        self.shards.buffers.left_to_ddp = True


def _averager_of(parameter: torch.Tensor) -> MeanStepper | None:
    """Returns the stepper that steps the parameter, or else the first one on its model."""
    candidates = (
        each
        for each in open_steppers()
        if isinstance(each, MeanStepper) and parameter in each._parameters
    )
    found = owner_of(parameter) or next(candidates, None)
    return found if isinstance(found, MeanStepper) else None


# DDP checks these annotations and the name `bucket`.
def _leave_to_banyan(group: object, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    averagers = map(_averager_of, bucket.parameters())
    if not all(each is not None and each._ddp_syncs for each in averagers):
        return allreduce_hook(group, bucket)  # type: ignore[arg-type]
    buffer = bucket.buffer()
    future: torch.futures.Future[torch.Tensor] = torch.futures.Future(
        devices=[buffer.device] if buffer.is_cuda else None
    )
    future.set_result(buffer)
    return future


def _scales(
    gradients: Mapping[str, torch.Tensor], means: Mapping[str, torch.Tensor]
) -> dict[str, float]:
    """Returns the factor of each gradient that is a multiple of its mean. Overwrites the means."""
    like = [
        name
        for name, each in gradients.items()
        if name in means and each.shape == means[name].shape
    ]
    factors = _values([_scale(gradients[name], means[name]) for name in like])
    return {name: factor for name, factor in zip(like, factors, strict=True) if factor >= 0}


def _scale(gradient: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
    """Returns gradient / mean, or -1 if no one factor fits. It waits for no device."""
    if gradient.numel() == 0 or (gradient.is_cpu and torch.equal(gradient, mean)):
        return gradient.new_ones((), dtype=torch.float32)
    top, bottom = (
        torch.stack(torch.aminmax(each)).abs().max().float() for each in (gradient, mean)
    )
    factor = torch.where(top == 0, top, top / bottom)
    # Unscaling, clipping and finding the factor each round once. Below `least`, values underflow.
    kind = torch.finfo(gradient.dtype)
    tolerance, least = (4 if kind.bits == 32 else 2) * kind.eps, kind.tiny * kind.eps
    excess = mean.float().mul_(factor).sub_(gradient).abs_().sub_(gradient.abs(), alpha=tolerance)
    return torch.where(excess.max() <= least, factor, -torch.ones_like(factor))


def _values(scalars: list[torch.Tensor]) -> list[float]:
    return torch.stack([each.to(scalars[0].device) for each in scalars]).tolist() if scalars else []
