"""An optimizer whose state and arithmetic are on the shards."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.parallel import DistributedDataParallel

from banyan._declaration import Optimizer
from banyan._errors import InvalidArgumentError
from banyan._options import Options, Settings
from banyan.torch import _arrival
from banyan.torch._declaration import cluster_of, settings_of, stepped_parameters
from banyan.torch._embedding import embeddings_of
from banyan.torch._stepper import Stepper
from banyan.torch._whole_gradient import WholeGradient

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class DistributedOptimizer(torch.optim.Optimizer):
    """Takes the place of `optimizer`, for a model that is not wrapped in DDP.

    Gradients leave during the backward pass. `step` returns at once, and each parameter's first use
    waits for its new value.

    With `average_first`, the backward pass ends with the mean gradients in `.grad`, as under DDP,
    and `step` sends those. That takes two rounds, and lets the program clip, unscale or skip. By
    default the first step runs that way, and later ones do only if the program looked at them.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        *,
        average_first: bool | None = None,
        broadcast_buffers: bool = True,
        overlap: bool = True,
        **options: Unpack[Options],
    ) -> None:
        if isinstance(model, DistributedDataParallel):
            raise InvalidArgumentError("give the model itself; with DDP, use banyan.torch.register")
        self._sealed = False
        super().__init__(optimizer.param_groups, optimizer.defaults)
        self._sealed = True
        self._optimizer_step_pre_hooks.update(optimizer._optimizer_step_pre_hooks)
        self._optimizer_step_post_hooks.update(optimizer._optimizer_step_post_hooks)
        self._kind = type(optimizer)
        self._embeddings = embeddings_of(model)
        groups = self._groups()
        stepped = stepped_parameters(optimizer, model)
        self._parameters = {name: parameter for name, (parameter, _) in stepped.items()}
        self._overlap = overlap and not any(map(_is_compiled, model.modules()))
        self._accumulating = False

        cluster = cluster_of(Settings.of(options))
        settings = cluster.settings
        # Each of these keeps a rank from having the whole mean gradient.
        obstacle = settings.relaxation or ("min_workers" if settings.elastic else "")
        obstacle = obstacle or ("an Embedding" if self._embeddings else "")
        if average_first and obstacle:
            raise InvalidArgumentError(f"average_first cannot go with {obstacle}")
        may_average = average_first is not False and not obstacle
        own = settings | {"side_jobs": int(may_average)}
        self._stepper = Stepper(own, cluster, model, stepped, groups, broadcast_buffers)
        self._deciding = average_first is None
        self._whole: WholeGradient | None = None
        if self._stepper.worker._native.joined_late and average_first:
            self._stepper.worker._abort()
            raise InvalidArgumentError("under average_first, all ranks must start again together")
        if may_average and not self._stepper.worker._native.joined_late:
            side = settings | {"job": f"{settings.job}/1"}
            self._whole = WholeGradient(
                side, self._parameters, self._groups if self._deciding else None
            )

        self._hooks = [
            parameter.register_post_accumulate_grad_hook(partial(self._on_gradient, name))
            for name, parameter in self._parameters.items()
            if parameter.requires_grad
        ]
        owners = [each for each in model.modules() if each._parameters] if self._overlap else []
        self._hooks += [each.register_forward_pre_hook(_arrival.await_own) for each in owners]

    @property
    def steps(self) -> int:
        """How many the job has taken, also before a restart."""
        if self._stepper.may_skip:
            self.synchronize()
        return self._stepper.worker.round

    @property
    def rank(self) -> int:
        return self._stepper.worker.rank

    @property
    def workers(self) -> int:
        return self._stepper.worker.workers

    @property
    def averages_first(self) -> bool:
        return self._whole is not None

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """Has a GradScaler show itself to `step`, and not unscale gradients that have left."""
        return self._whole is None

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes within it only add to `.grad`."""
        before, self._accumulating = self._accumulating, True
        try:
            yield
        finally:
            self._accumulating = before

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """It leaves `.grad` None."""
        if hasattr(self, "found_inf"):
            raise InvalidArgumentError(
                "a GradScaler needs DistributedOptimizer's average_first=True"
            )
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if self._whole is not None and self._deciding:
            self._deciding = False
            if not self._whole.was_needed():
                self._whole.close()
                self._whole = None
        self._stepper.begin(self._groups())
        self._stepper.end(self._overlap)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._stepper.keeps_zeros = not set_to_none
        for embedding in self._embeddings.values():
            embedding._gradients.clear()
        super().zero_grad(set_to_none)

    def synchronize(self, *, all_ranks: bool = False) -> None:
        """Waits until all parameters have arrived.

        With `all_ranks`, every rank calls it and gets the shards' exact, newest values. That
        matters under relaxed rounds and lossy compression, and counts as one of `steps`.
        """
        if all_ranks:
            self._stepper.pull_exactly()
        self._stepper.synchronize()

    def state_dict(self) -> dict[str, Any]:
        """Has the shards write a checkpoint. The result has the groups, and names it."""
        self.synchronize()
        try:
            self._stepper.worker.checkpoint().wait()
        except InvalidArgumentError as error:
            why = f"state_dict() needs a checkpoint of the shards, which have the state: {error}"
            raise InvalidArgumentError(why) from None
        return super().state_dict() | {"banyan_steps": self.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the groups. After a restart the shards may be further on, and they count."""
        steps = state_dict.get("banyan_steps")
        if steps is None:
            raise InvalidArgumentError("load_state_dict() cannot give the shards another's state")
        if steps != self.steps:
            facts = (
                f"load_state_dict() was given step {steps}, and the shards are at step {self.steps}"
            )
            if steps > self.steps or not self._stepper.insist_on_shards_values():
                raise InvalidArgumentError(f"{facts}; start new shards from that step's checkpoint")
            warnings.warn(f"{facts}; the model goes on from the shards' state", stacklevel=2)
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            group.update({key: value for key, value in saved.items() if key != "params"})
        self._stepper.accept_loaded_values()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self._sealed:
            raise InvalidArgumentError("add_param_group() must come before wrapping the optimizer")
        super().add_param_group(param_group)

    def close(self) -> None:
        """Leaves the job, and the model with its last values. The process's exit does the same."""
        self._unhook()
        self.synchronize()
        if self._whole is not None:
            self._whole.close()
        self._stepper.worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            return self.close()
        self._unhook()
        if self._whole is not None:
            self._whole.abort()
        return self._stepper.worker._abort()

    def _unhook(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _groups(self) -> list[Optimizer]:
        """The parameters', and then one for each embedding."""
        groups = [settings_of(self._kind, *each) for each in enumerate(self.param_groups)]
        return groups + [each.optimizer for each in self._embeddings.values()]

    def _on_gradient(self, name: str, parameter: torch.Tensor) -> None:
        if self._accumulating:
            return
        if self._whole is not None:
            self._whole.add(name)
            return
        if not self._stepper.begun:
            self._stepper.begin(self._groups())
        self._stepper.push(name)


def _is_compiled(module: torch.nn.Module) -> bool:
    """Compiled code reads parameters in ways that cannot wait."""
    compiled = hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None)
    return bool(compiled) or isinstance(module, torch.jit.ScriptModule)
