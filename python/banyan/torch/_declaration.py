"""A model and its torch.optim optimizer, as a job's declaration."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn import Parameter

from banyan._declaration import Adam, AdamW, Optimizer, Sgd, Tensor
from banyan._errors import InvalidArgumentError, refusal
from banyan.torch._embedding import embeddings_of
from banyan.torch._tensors import FLOATS

# Each priority from 3 down ends at this share of the model's bytes, counted from its start.
_PRIORITY_ENDS = (0.05, 0.2, 0.5)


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
        momentum = float(group["momentum"])
        nesterov = bool(group["nesterov"]) and momentum != 0
        return Sgd(rate, momentum, float(group["dampening"]), decay, nesterov)
    decoupled = kind is torch.optim.AdamW or group.get("decoupled_weight_decay")
    first, second = map(float, group["betas"])
    return (AdamW if decoupled else Adam)(rate, first, second, float(group["eps"]), decay)


def check_ddp_ignores_nothing(ignored: Iterable[str]) -> None:
    for name in ignored:
        raise refusal(name, "DDP is told to leave it to each rank, and the shards keep one value")


def parameters_of(model: torch.nn.Module) -> dict[str, Parameter]:
    """Returns the model's parameters by name, without the Embeddings' empty stand-ins."""
    check_ddp_ignores_nothing(getattr(model, "_ddp_params_and_buffers_to_ignore", ()))
    stand_ins = {each.stand_in for each in embeddings_of(model).values()}
    owners: dict[tuple[torch.device, int], str] = {}
    parameters = {}
    for name, parameter in model.named_parameters():
        if getattr(parameter, "_fsdp_flattened", False) or hasattr(parameter, "_is_flat_param"):
            raise refusal(name, "FSDP has sharded it, and Banyan needs it whole at every rank")
        if type(parameter) is not Parameter:
            raise refusal(name, f"it is a {type(parameter).__name__}, and no plain parameter")
        owner = owners.setdefault((parameter.device, parameter.data_ptr()), name)
        if owner != name and parameter.numel() > 0:
            raise refusal(name, f"it shares memory with {owner!r}; tie them as one parameter")
        if parameter.requires_grad and parameter.dtype not in FLOATS:
            why = f"it is {parameter.dtype}, and Banyan trains float32, float16 and bfloat16"
            raise refusal(name, why)
        if parameter not in stand_ins:
            parameters[name] = parameter
    return parameters


def groups_of(optimizer: torch.optim.Optimizer, model: torch.nn.Module) -> dict[torch.Tensor, int]:
    own = set(model.parameters())
    groups: dict[torch.Tensor, int] = {}
    for index, group in enumerate(optimizer.param_groups):
        if not own.issuperset(group["params"]):
            why = f"parameter group {index} has a tensor that is not the model's"
            raise InvalidArgumentError(why)
        groups |= dict.fromkeys(group["params"], index)
    return groups


def parameter_tensors(
    parameters: Mapping[str, Parameter], groups: Mapping[str, int]
) -> dict[str, Tensor]:
    """Declares all parameters, so that ranks start alike. Early layers get higher priorities."""
    total = sum(parameters[name].nbytes for name in groups)
    before = 0
    tensors = {}
    for name, parameter in parameters.items():
        if name not in groups:
            tensors[name] = Tensor(parameter.data, exact=True)
            continue
        priority = sum(before < end * total for end in _PRIORITY_ENDS)
        tensors[name] = Tensor(parameter.data, group=groups[name], priority=priority)
        before += parameter.nbytes
    return tensors
