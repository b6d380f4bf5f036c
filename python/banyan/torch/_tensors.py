"""Small operations on tensors that the wrappers share. None depends on the default device."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from banyan._worker import TYPES

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_CARRIED = {getattr(torch, name) for name in TYPES}


def host_zeros(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device="cpu")


def host_floats(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", torch.float32).contiguous()


def own_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def carried_copy(tensor: torch.Tensor) -> torch.Tensor:
    """Copies the bits into a type that the library takes. Only floats stay on their device."""
    if tensor.dtype in FLOATS:
        return own_copy(tensor)
    copy = own_copy(tensor).cpu()
    return copy if copy.dtype in _CARRIED else copy.view(-1).view(torch.uint8)


def restore(tensor: torch.Tensor, carried: torch.Tensor) -> None:
    """Writes the result of `carried_copy` back into the tensor."""
    tensor.data.copy_(carried.view(tensor.dtype).view(tensor.shape))


def all_finite(tensors: Iterable[torch.Tensor]) -> bool:
    ends = [end.float() for each in tensors if each.numel() > 0 for end in torch.aminmax(each)]
    return not ends or bool(torch.stack([end.to(ends[0].device) for end in ends]).isfinite().all())


def run_last(parameter: torch.Tensor, hook: RemovableHandle) -> None:
    """Moves a post-accumulate hook behind those that were registered after it."""
    hooks = parameter._post_accumulate_grad_hooks
    if hooks is not None and next(reversed(hooks)) != hook.id:
        hooks[hook.id] = hooks.pop(hook.id)


def hook_gradient(
    parameter: torch.Tensor, before: Callable[[Any], None], after: Callable[[Any], None]
) -> list[RemovableHandle]:
    """Hooks in on both sides of the accumulation into `.grad`, also for a frozen parameter."""
    required = parameter.requires_grad
    parameter.requires_grad_(True)
    hooks = [parameter.register_hook(before), parameter.register_post_accumulate_grad_hook(after)]
    parameter.requires_grad_(required)
    return hooks
