"""An optimizer whose state and arithmetic are on the shards."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch.nn.parallel import DistributedDataParallel

from banyan._errors import InvalidArgumentError
from banyan._keywords import Options
from banyan._options import Settings
from banyan._place import find_place
from banyan._worker import has_failed
from banyan.torch import _state_dict
from banyan.torch._mean_stepper import MeanStepper
from banyan.torch._one_round_stepper import OneRoundStepper
from banyan.torch._shard_model import ShardModel
from banyan.torch._stepper import Stepper

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def _shared(name: str) -> Any:
    """Forwards an attribute to the wrapped optimizer, so an LR scheduler may be given either."""
    return property(
        lambda self: getattr(self._shards.optimizer, name),
        lambda self, value: setattr(self._shards.optimizer, name, value),
    )


class DistributedOptimizer(torch.optim.Optimizer):
    """Runs an SGD, Adam or AdamW `optimizer` on Banyan's parameter servers, called shards.

    Use it in place of `optimizer`, and of DDP around `model`. By default it gives their results.
    All ranks start from rank 0's weights, or with `resume` from the shards', if those have any from
    before a restart or from a checkpoint.

    Two options are faster, and refuse more programs. With `average_first=False`, each gradient is
    applied as soon as it is ready, so `.grad` stays this rank's own and cannot be clipped. With
    `overlap=True`, `step` returns at once, and each parameter's first use waits for its new value.
    """

    defaults = _shared("defaults")
    param_groups = _shared("param_groups")
    state = _shared("state")

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        *,
        resume: bool = False,
        average_first: bool | None = None,
        overlap: bool = False,
        broadcast_buffers: bool = True,
        **options: Unpack[Options],
    ) -> None:
        if isinstance(model, DistributedDataParallel):
            raise InvalidArgumentError(
                "give the model itself, which is DDP's `module`, or use banyan.torch.register"
            )
        settings = Settings.of(options)
        relaxation = (settings | {"workers": find_place(settings).workers}).relaxation
        if average_first and relaxation:
            raise InvalidArgumentError(f"average_first cannot go with {relaxation}")
        self._shards = ShardModel(
            optimizer, model, settings, resume=resume, broadcast_buffers=broadcast_buffers
        )
        kind = OneRoundStepper if relaxation or average_first is False else MeanStepper
        self._stepper: Stepper = kind(self._shards, overlap=overlap)
        vars(self).update(
            {name: hooks for name, hooks in vars(optimizer).items() if name.endswith("_hooks")}
        )
        self._patch_step_function()

    @property
    def steps(self) -> int:
        """The number of steps so far, including those of a loaded or resumed state."""
        if self._shards.job.settings.may_skip:
            self.synchronize()
        return self._shards.steps

    @property
    def rank(self) -> int:
        return self._shards.worker.rank

    @property
    def workers(self) -> int:
        return self._shards.worker.workers

    @property
    def averages_first(self) -> bool:
        return isinstance(self._stepper, MeanStepper)

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """Makes a GradScaler show itself to `step`, and not unscale gradients already sent."""
        return not self.averages_first

    def no_sync(self) -> AbstractContextManager[None]:
        """As with DDP's `no_sync`, backward passes within this context only add to `.grad`."""
        return self._stepper.no_sync()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes a step. The next backward pass starts from no gradient, even without zero_grad."""
        if hasattr(self, "found_inf"):
            raise InvalidArgumentError(
                "a GradScaler needs DistributedOptimizer's average_first=True"
            )
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            self._stepper.step()
        # An LR scheduler that was given the wrapped optimizer looks for this flag.
        self._shards.optimizer._opt_called = True  # type: ignore[attr-defined]
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._stepper.keeps_zeros = not set_to_none
        super().zero_grad(set_to_none)

    def synchronize(self, *, all_ranks: bool = False) -> None:
        """Waits until all parameters have their new values, which matters with `overlap=True`.

        With `all_ranks`, every rank calls it and gets the shards' exact, newest values. That
        matters under relaxed consistency and lossy compression, and counts as one of `steps`.
        """
        if all_ranks:
            self._require_no_step_under_way("all ranks cannot synchronize")
            self._shards.pull_exactly()
        self._shards.synchronize()

    def state_dict(self) -> dict[str, Any]:
        """Returns the wrapped optimizer's state, in host memory. One rank may call it alone."""
        self._require_no_step_under_way("the state cannot be saved")
        self.synchronize()
        return _state_dict.save(self._shards)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads a state of this or of the plain optimizer. Every rank must load the same."""
        self._require_no_step_under_way("the state cannot be loaded")
        self.synchronize()
        _state_dict.load(self._shards, state_dict)

    def checkpoint(self) -> None:
        """Returns once the shards have written a checkpoint of the steps so far, for `resume`."""
        self._require_no_step_under_way("no checkpoint can be written")
        self.synchronize()
        self._shards.worker.checkpoint().wait()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        raise InvalidArgumentError(
            "add_param_group() must come before wrapping the optimizer; a group may start frozen"
        )

    def close(self) -> None:
        """Leaves the job. The model keeps its last weights. Take any `state_dict` before this."""
        self._stepper.close()
        self._shards.close(failed=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stepper.close()
        self._shards.close(failed=has_failed(error))

    def __getstate__(self) -> NoReturn:
        raise InvalidArgumentError("a DistributedOptimizer cannot be copied; use its state_dict()")

    def _require_no_step_under_way(self, what: str) -> None:
        if isinstance(self._stepper, OneRoundStepper) and self._stepper.begun:
            raise InvalidArgumentError(f"in one round, {what} between backward() and step()")
