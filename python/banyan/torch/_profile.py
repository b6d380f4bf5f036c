"""Measures a model's layers for `banyan partition`."""

import copy
import json
import numbers
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import nn

from banyan._errors import InvalidArgumentError

_Values = tuple[torch.Tensor, ...]
_Loss = Callable[..., torch.Tensor]


class _Run(NamedTuple):
    forward_s: float
    backward_s: float
    activation_bytes: int
    saved_bytes: int = 0


@torch.inference_mode(False)
def profile_layers(
    layers: Iterable[nn.Module] | Mapping[str, nn.Module],
    example: torch.Tensor | _Values,
    path: str | os.PathLike[str] | None = None,
    *,
    micro_batches: Iterable[int] = (1, 2, 4, 8, 16, 32),
    loss: _Loss | None = None,
    device: torch.device | str | None = None,
    repeats: int = 5,
) -> dict[str, Any]:
    """Times each layer's forward and backward pass at each size. Writes JSON to `path`.

    `layers` run in order, as in an `nn.Sequential`. Each returns a tensor, or a tuple of tensors
    that are the next one's arguments. `example` is a batch for the first, whose samples are
    repeated as needed. `loss` takes the last one's output at each size, and counts as part of it.

    One layer at a time is copied to `device`, by default the example's. So the model need not fit
    there, and stays as it is.
    """
    named = _named(layers)
    given: list[Any] = list(micro_batches)
    if not given or not all(isinstance(size, numbers.Integral) and int(size) > 0 for size in given):
        raise InvalidArgumentError(f"micro_batches must be positive whole numbers, not {given}")
    sizes = sorted(set(map(int, given)))
    if repeats < 1:
        raise InvalidArgumentError(f"repeats must be at least 1, not {repeats}")
    batch = _tensors(example, "the example")
    if any(each.dim() == 0 or len(each) == 0 for each in batch):
        raise InvalidArgumentError("the example's first dimension must hold at least one sample")
    place = torch.device(batch[0].device if device is None else device)
    inputs = {
        size: tuple(each[torch.arange(size) % len(each)].to(place) for each in batch)
        for size in sizes
    }

    # Whole passes take turns, so that a slow moment does not fall on one layer or size alone.
    with torch.random.fork_rng([] if place.type == "cpu" else [place], device_type=place.type):
        first, *timed = (
            _pass(named, inputs, loss, place, each == 0) for each in range(1 + repeats)
        )

    def sample(index: int, size: int) -> dict[str, float]:
        runs = [each[index][size] for each in timed]
        return {
            "micro_batch": size,
            "forward_s": round(median(each.forward_s for each in runs), 9),
            "backward_s": round(median(each.backward_s for each in runs), 9),
            "activation_bytes": first[index][size].activation_bytes,
            "saved_bytes": first[index][size].saved_bytes,
        }

    entries = [
        {
            "name": name,
            "parameter_bytes": sum(each.nbytes for each in layer.parameters()),
            "samples": [sample(index, size) for size in sizes],
        }
        for index, (name, layer) in enumerate(named)
    ]
    profile = {"layers": entries}
    if path is not None:
        Path(path).write_text(json.dumps(profile, indent=1) + "\n", encoding="utf-8")
    return profile


def _named(layers: Iterable[nn.Module] | Mapping[str, nn.Module]) -> list[tuple[str, nn.Module]]:
    named: list[tuple[str, Any]]
    if isinstance(layers, Mapping | nn.ModuleDict):
        named = list(layers.items())
    elif isinstance(layers, nn.Sequential):
        # Unlike named_children(), this keeps a layer that comes twice.
        named = list(layers._modules.items())
    elif isinstance(layers, Iterable):
        named = [(str(index), layer) for index, layer in enumerate(layers)]
    else:
        named = []
    if not named or not all(isinstance(layer, nn.Module) for _, layer in named):
        raise InvalidArgumentError(
            "it takes the layers in the order in which they run: an nn.Sequential, or a list or a "
            "dictionary of modules"
        )
    return [
        (f"{name}:{type(layer).__name__}" if str(name).isdigit() else str(name), layer)
        for name, layer in named
    ]


def _tensors(value: object, what: str) -> _Values:
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not values or not all(isinstance(each, torch.Tensor) for each in values):
        raise InvalidArgumentError(f"{what} must be a tensor, or a tuple of nothing but tensors")
    return values


def _pass(
    named: list[tuple[str, nn.Module]],
    inputs: dict[int, _Values],
    loss: _Loss | None,
    device: torch.device,
    counting: bool,
) -> list[dict[int, _Run]]:
    """Returns runs by layer and size. Counting what autograd keeps spoils the times."""
    inputs = dict(inputs)
    runs: list[dict[int, _Run]] = [{} for _ in named]
    for index, (name, layer) in enumerate(named):
        own_loss = loss if index == len(named) - 1 else None
        doing = "copying it"
        try:
            probe = _Probe(layer, own_loss, device)
            for size, values in inputs.items():
                doing = f"running a micro-batch of {size}"
                inputs[size], runs[index][size] = (probe.count if counting else probe.run)(values)
        except Exception as error:
            raise InvalidArgumentError(f"layer {index}, {name!r}: {error} ({doing})") from error
    return runs


class _Probe:
    """A copy of one layer. Running it gives its outputs, and what they cost."""

    def __init__(self, layer: nn.Module, loss: _Loss | None, device: torch.device) -> None:
        self._layer = copy.deepcopy(layer).to(device)
        self._loss = loss
        self._device = device
        # All micro-batches but the first add to gradients that are there.
        for each in self._layer.parameters():
            each.grad = torch.zeros_like(each) if each.requires_grad else None

    def count(self, inputs: _Values) -> tuple[_Values, _Run]:
        saved: dict[int, int] = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.layout == torch.strided:
                saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            outputs, run = self.run(inputs)
        for own in (*self._layer.parameters(), *self._layer.buffers()):
            if own.layout == torch.strided:
                saved.pop(own.untyped_storage().data_ptr(), None)
        return outputs, run._replace(saved_bytes=sum(saved.values()))

    def run(self, inputs: _Values) -> tuple[_Values, _Run]:
        with torch.enable_grad():
            # Clones, since a layer may work in place.
            arguments = [each.clone() for each in _cut_off(inputs)]
            start = self._now()
            result = self._layer(*arguments)
            outputs = _tensors(result, "its output")
            ends = outputs if self._loss is None else (self._loss(result),)
            forward_s = self._now() - start

        ends = tuple(each for each in ends if each.requires_grad)
        gradients = [torch.ones_like(each) for each in ends]
        start = self._now()
        if ends:
            torch.autograd.backward(ends, gradients)
        backward_s = self._now() - start
        # It would keep every layer's copy until the caller's autocast ends.
        torch.clear_autocast_cache()
        return _cut_off(outputs), _Run(forward_s, backward_s, sum(each.nbytes for each in outputs))

    def _now(self) -> float:
        if self._device.type != "cpu":
            torch.get_device_module(self._device).synchronize(self._device)
        return time.perf_counter()


def _cut_off(values: _Values) -> _Values:
    return tuple(each.detach().requires_grad_(each.requires_grad) for each in values)
