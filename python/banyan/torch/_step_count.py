"""Counts an optimizer's steps so that ranks stay in line when only one of them skips a step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from banyan.torch._tensors import FLOATS, hook_gradient


class _Skips:
    """Tells skipped steps from the gradients that SAM or a GAN throws away before every step.

    The usual number of discards is the fewest that any step but the first has had. The first is
    left out because it follows no other part of the loop.
    """

    def __init__(self) -> None:
        self.discards = 0  # Discards are counted since the last step.
        self._first: int | None = None
        self._usual: int | None = None
        self._later_steps = self._later_discards = self._counted = 0

    def on_step(self) -> int:
        """Returns how many more skips have come to light."""
        discards, self.discards = self.discards, 0
        if self._first is None:
            self._first = discards
            return 0
        self._usual = discards if self._usual is None else min(self._usual, discards)
        self._later_steps += 1
        self._later_discards += discards
        skips = (
            self._later_discards
            - self._later_steps * self._usual
            + max(0, self._first - self._usual)
        )
        new, self._counted = skips - self._counted, skips
        return new

    def since_last_step(self) -> int:
        """Returns the skips that no step has followed yet, and never counts them again."""
        new = 0 if self._usual is None else max(0, self.discards - self._usual)
        self.discards -= new
        return new


class StepCount:
    """StepCount counts steps, including those that a GradScaler or the program skips.

    `before` and `after` run around each call of the optimizer's `step`.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        before: Callable[[], None],
        after: Callable[[], None],
    ) -> None:
        self.count = 0
        self._optimizer, self._before, self._after = optimizer, before, after
        self._unstepped: dict[torch.Tensor, int] = {}  # Each parameter has its gradient's version.
        self._skips = _Skips()
        self._in_step = False  # A closure may run any number of passes.
        self._hidden: dict[torch.Tensor, torch.Tensor] = {}
        # With this attribute, a GradScaler always calls `step`, which must unscale and skip.
        self._unscales = not getattr(optimizer, "_step_supports_amp_scaling", False)
        vars(optimizer)["_step_supports_amp_scaling"] = True
        self._hooks = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]
        # The program's own hooks must see the unscaled gradients.
        optimizer._optimizer_step_pre_hooks.move_to_end(self._hooks[0].id, last=False)  # type: ignore[attr-defined]
        for each in self._parameters():
            if each.dtype in FLOATS:
                self._hooks += hook_gradient(
                    each, partial(self._before_gradient, each), self._after_gradient
                )

    def settle(self) -> None:
        """Counts gradients that have had no step as a step that was skipped."""
        self._discard()
        self.count += self._skips.since_last_step()

    def remove(self) -> None:
        if self._unscales:
            vars(self._optimizer).pop("_step_supports_amp_scaling", None)
        for hook in self._hooks:
            hook.remove()

    def _discard(self) -> None:
        self._skips.discards += bool(self._unstepped) and not self._in_step
        self._unstepped.clear()

    def _parameters(self) -> list[torch.Tensor]:
        return [each for group in self._optimizer.param_groups for each in group["params"]]

    def _before_gradient(self, parameter: torch.Tensor, gradient: torch.Tensor) -> None:
        if parameter not in self._unstepped:
            return
        old = parameter.grad
        if old is None or (old._version != self._unstepped[parameter] and not old.any()):
            self._discard()

    def _after_gradient(self, parameter: torch.Tensor) -> None:
        if parameter.grad is not None:
            self._unstepped[parameter] = parameter.grad._version

    def _before_step(self, *_: Any) -> None:
        given = vars(self._optimizer)
        if self._unscales and given.get("found_inf") is not None:
            overflow, scale = given["found_inf"], given["grad_scale"]
            given.update(found_inf=None, grad_scale=None)
            gradients = {each: each.grad for each in self._parameters() if each.grad is not None}
            if overflow:
                self._hidden = gradients
                for each in gradients:
                    each.grad = None
            elif scale is not None:
                inverse = scale.double().reciprocal().float()
                for gradient in gradients.values():
                    gradient.data.mul_(inverse.to(gradient.device))
        self._before()
        self._in_step = True

    def _after_step(self, *_: Any) -> None:
        while self._hidden:
            parameter, gradient = self._hidden.popitem()
            parameter.grad = gradient
        self._unstepped.clear()
        self._in_step = False
        self.count += 1 + self._skips.on_step()
        self._after()
