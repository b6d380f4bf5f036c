"""What a job declares. The optimizers have the meanings and defaults of torch.optim's."""

from dataclasses import dataclass
from typing import TypeAlias

from banyan._arrays import Array


@dataclass(frozen=True)
class Tensor:
    """For a tensor that needs more than its array."""

    array: Array
    # Otherwise the array gives only the shape, type and device, and the tensor starts as zeros.
    initial: bool = True
    group: int = 0
    priority: int = 0
    exact: bool = False


@dataclass(frozen=True)
class Sgd:
    learning_rate: float = 1e-3
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False


@dataclass(frozen=True)
class Adam:
    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0


@dataclass(frozen=True)
class AdamW:
    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 1e-2


Optimizer: TypeAlias = Sgd | Adam | AdamW


def plain(each: Optimizer) -> tuple[int, float, float, float, float, bool, float, float, float]:
    """The fields of a banyan_optimizer."""
    common = (each.learning_rate, each.weight_decay)
    if isinstance(each, Sgd):
        return (0, *common, each.momentum, each.dampening, each.nesterov, 0, 0, 0)
    kind = 1 if isinstance(each, Adam) else 2
    return (kind, *common, 0, 0, False, each.beta1, each.beta2, each.epsilon)
