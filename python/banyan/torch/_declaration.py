"""A model and its torch.optim optimizer, as a job's declaration."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import distributed
from torch.nn import Parameter

from banyan._declaration import Adam, AdamW, Optimizer, Sgd, Tensor
from banyan._errors import InvalidArgumentError, refusal
from banyan._launch import Cluster, find_cluster
from banyan._options import Settings

# The share of the model's bytes, from its start, that each priority from 3 down reaches.
_PRIORITY_ENDS = (0.05, 0.2, 0.5)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_EXACT_IN_FLOAT32 = 1 << 24


def cluster_of(settings: Settings) -> Cluster:
    """Ranks come from the default process group where nothing else gives them."""
    from_group = distributed.is_initialized() and not settings.text("rank")
    group = (0, distributed.get_rank(), distributed.get_world_size()) if from_group else None
    return find_cluster(settings, group)


def settings_of(kind: type, index: int, group: Mapping[str, Any]) -> Optimizer:
    if kind not in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
        raise InvalidArgumentError(
            f"shards run torch.optim's SGD, Adam and AdamW, not {kind.__name__}"
        )
    for option in ("amsgrad", "maximize", "differentiable"):
        if group.get(option):
            raise InvalidArgumentError(f"parameter group {index}: {option} is not supported")
    rate, decay = float(group["lr"]), float(group["weight_decay"])
    if kind is torch.optim.SGD:
        return Sgd(rate, group["momentum"], group["dampening"], decay, bool(group["nesterov"]))
    decoupled = kind is torch.optim.AdamW or group.get("decoupled_weight_decay")
    first, second = map(float, group["betas"])
    return (AdamW if decoupled else Adam)(rate, first, second, group["eps"], decay)


def stepped_parameters(
    optimizer: torch.optim.Optimizer, model: torch.nn.Module
) -> dict[str, tuple[Parameter, int]]:
    """With their groups, in the model's order."""
    groups = {
        id(parameter): index
        for index, group in enumerate(optimizer.param_groups)
        for parameter in group["params"]
    }
    stepped = {}
    owners: dict[tuple[torch.device, int], str] = {}
    for name, parameter in model.named_parameters():
        if type(parameter) is not Parameter:
            raise refusal(name, f"it is a {type(parameter).__name__}, and no plain parameter")
        owner = owners.setdefault((parameter.device, parameter.data_ptr()), name)
        if owner != name and parameter.numel() > 0:
            raise refusal(name, f"it shares memory with {owner!r}; tie them as one parameter")
        if optimizer.state.get(parameter):
            raise refusal(name, "the optimizer has state for it, which the shards cannot take over")
        if id(parameter) in groups:
            stepped[name] = (parameter, groups.pop(id(parameter)))
    for index in groups.values():
        raise InvalidArgumentError(f"parameter group {index} has a tensor that is not the model's")
    return stepped


def parameter_tensors(
    model: torch.nn.Module, stepped: Mapping[str, tuple[Parameter, int]]
) -> dict[str, Tensor]:
    """Frozen ones too, so that all ranks start alike. Early layers overtake later ones."""
    total = sum(parameter.nbytes for parameter, _ in stepped.values())
    before = 0
    tensors = {}
    for name, parameter in model.named_parameters():
        if name not in stepped:
            tensors[name] = Tensor(parameter.data, exact=True)
            continue
        priority = sum(before < end * total for end in _PRIORITY_ENDS)
        tensors[name] = Tensor(parameter.data, group=stepped[name][1], priority=priority)
        before += parameter.nbytes
    return tensors


def saved_buffers(model: torch.nn.Module) -> list[str]:
    saved = model.state_dict(keep_vars=True).keys()
    return [name for name, _ in model.named_buffers() if name in saved]


def carried_copy(name: str, buffer: torch.Tensor) -> torch.Tensor:
    """Whole numbers, such as batch norm's count, travel as float32."""
    if buffer.dtype in _FLOATS:
        return buffer.detach().clone(memory_format=torch.contiguous_format)
    whole = not buffer.is_floating_point() and not buffer.is_complex()
    copy = buffer.to(torch.float32, memory_format=torch.contiguous_format) if whole else None
    # Looking at a GPU's would stall the backward pass, and counts stay small.
    if copy is None or (not copy.is_cuda and bool((copy.abs() >= _EXACT_IN_FLOAT32).any())):
        why = f"float32 cannot hold this buffer of {buffer.dtype}; give broadcast_buffers=False"
        raise refusal(name, why)
    return copy
