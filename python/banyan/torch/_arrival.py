"""Makes parameters wait for new values that are still on their way from the shards.

Such a parameter changes its class for that time, so that the first operation on it waits. Hooks on
modules alone would miss every use outside the owner's `forward`: tied weights, attention's output
projection, `state_dict`, an average of the weights.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from torch.nn import Parameter

from banyan._errors import BanyanError
from banyan._worker import Handle

_handles: dict[int, tuple[Parameter, Handle, Callable[[], None]]] = {}

# These properties do not read the values, and `zero_grad` uses some on every parameter.
_PROPERTIES = ("grad", "requires_grad", "shape", "ndim", "dtype", "device", "is_leaf", "_version")
_HARMLESS = {
    *(getattr(torch.Tensor, name).__get__ for name in _PROPERTIES),
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "numel")),
    vars(torch._C.TensorBase)["grad"].__set__,
}


class _Arriving(Parameter):
    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func not in _HARMLESS and _await_among([*args, *kwargs.values()]):
            return func(*args, **kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)


def can_wait(parameter: Parameter) -> bool:
    """Whether only the parameter refers to its memory. A view that is kept would not wait."""
    storage = parameter.untyped_storage()
    return bool(torch._C._storage_Use_Count(storage._cdata) <= 2)  # `storage` is the second user.


def expect(parameter: Parameter, handle: Handle, on_arrival: Callable[[], None]) -> None:
    _handles[id(parameter)] = (parameter, handle, on_arrival)
    parameter.__class__ = _Arriving


def await_all(parameters: Iterable[object]) -> None:
    _await_among(parameters)


def await_own(module: torch.nn.Module, inputs: object) -> None:
    """A forward pre-hook, for extensions that read a parameter's memory without asking PyTorch."""
    _await_among(module._parameters.values())


def _await_among(values: Iterable[object]) -> bool:
    found = False
    for value in values:
        if isinstance(value, list | tuple):
            found |= _await_among(value)
        elif type(value) is _Arriving:
            # A copy that was made meanwhile has the class, and nothing to wait for.
            if (entry := _handles.get(id(value))) is not None:
                entry[1].wait()
            object.__setattr__(value, "__class__", Parameter)
            if entry is not None and _handles.pop(id(value), None) is not None:
                entry[2]()
            found = True
    return found


def _await_before_fork() -> None:
    """Waits, since a forked child cannot. After an error here, its use of a parameter raises."""
    with suppress(BanyanError):
        _await_among([parameter for parameter, _, _ in _handles.values()])


os.register_at_fork(before=_await_before_fork)
