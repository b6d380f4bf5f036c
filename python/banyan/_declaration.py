"""The arguments of `Worker.declare`. The optimizers have torch.optim's meanings and defaults."""

from dataclasses import dataclass
from typing import TypeAlias

from banyan._arrays import Array
from banyan._errors import InvalidArgumentError


@dataclass(frozen=True)
class Tensor:
    """Wraps an array for `Worker.declare`, to give its tensor options other than the defaults."""

    array: Array
    # If false, the array gives only the shape, type and device, and the tensor starts as zeros.
    initial: bool = True
    group: int = 0
    priority: int = 0
    exact: bool = False
    local: bool = False  # If true, the program steps the tensor too, between calls of `merge`.


@dataclass(frozen=True)
class Scratch(Tensor):
    """A scratch tensor is only all-reduced or broadcast, is never saved, and is declared last."""

    initial: bool = False
    exact: bool = True


@dataclass(frozen=True)
class Table:
    """Declares an embedding table of float32 rows under 64-bit keys, initially within ±`scale`."""

    width: int
    group: int = 0
    scale: float = 0
    seed: int = 0
    max_bytes: int = 0  # The limit is over all shards. With 0, only their memory limits the table.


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


@dataclass(frozen=True)
class Adagrad:
    """Adagrad steps only tables. On a table, `Adam` behaves as torch.optim.SparseAdam."""

    learning_rate: float = 1e-2
    learning_rate_decay: float = 0
    initial_accumulator: float = 0
    epsilon: float = 1e-10


Optimizer: TypeAlias = Sgd | Adam | AdamW | Adagrad


def plain_table(name: str, table: Table) -> tuple[str, int, int, float, int, int]:
    """Returns the fields of the C API's banyan_table."""
    for field in ("width", "group", "seed", "max_bytes"):
        value = getattr(table, field)
        if not isinstance(value, int) or not 0 <= value < 1 << 63:
            why = f"its {field} must be a whole number from 0, not {value!r}"
            raise InvalidArgumentError(f"table {name!r}: {why}")
    return name, table.width, table.group, table.scale, table.seed, table.max_bytes


def plain(each: Optimizer) -> tuple[float, ...]:
    """Returns the fields of the C API's banyan_optimizer."""
    if isinstance(each, Adagrad):
        own = (each.epsilon, each.learning_rate_decay, each.initial_accumulator)
        return (3, each.learning_rate, 0, 0, 0, False, 0, 0, *own)
    common = (each.learning_rate, each.weight_decay)
    if isinstance(each, Sgd):
        return (0, *common, each.momentum, each.dampening, each.nesterov, 0, 0, 0, 0, 0)
    kind = 1 if isinstance(each, Adam) else 2
    return (kind, *common, 0, 0, False, each.beta1, each.beta2, each.epsilon, 0, 0)
