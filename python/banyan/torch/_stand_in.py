"""Tensors that stand in for whole ones, of which a loader reads only a part.

An inference engine's loader narrows each tensor to its rank's slice, and copies that. A dry run on
stand-ins shows which slices those are. Later it gets stand-ins that have just those, and that raise
if it reads anything else.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_map_only

from banyan._errors import BanyanError

Bounds = tuple[slice, ...]

_HOST = torch.device("cpu")


class _Source(Protocol):
    def read(self, view: torch.Tensor, *, writes: bool) -> torch.Tensor:
        """Takes a view of a contiguous meta tensor with the whole shape, and returns its values."""


def whole_of(shape: Sequence[int]) -> Bounds:
    return tuple(slice(0, extent) for extent in shape)


def bounds_of(view: torch.Tensor, whole: torch.Tensor) -> Bounds:
    """Returns a block of the contiguous `whole` that holds all of the view, which is not empty."""
    if view.dtype != whole.dtype or whole.ndim == 0:
        return whole_of(whole.shape)

    def place(offset: int) -> list[int]:
        inner = zip(whole.stride()[1:], whole.shape[1:], strict=True)
        return [offset // whole.stride(0), *(offset // step % extent for step, extent in inner)]

    start = int(view.storage_offset())
    first = last = place(start)
    span = 0
    for extent, step in zip(view.shape, view.stride(), strict=True):
        last = [index + each * (extent - 1) for index, each in zip(last, place(step), strict=True)]
        span += step * (extent - 1)
    if all(index < extent for index, extent in zip(last, whole.shape, strict=True)):
        return tuple(slice(a, b + 1) for a, b in zip(first, last, strict=True))
    # The view wraps around the end of some row.
    return slice(first[0], place(start + span)[0] + 1), *whole_of(whole.shape[1:])


def _hull(one: Bounds, other: Bounds) -> Bounds:
    pairs = zip(one, other, strict=True)
    return tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)


class Reads:
    """Reads records which part of one tensor a dry run reads, and returns ones as its values."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype) -> None:
        self._whole = torch.empty(shape, dtype=dtype, device="meta")
        self.bounds: Bounds | None = None

    def stand_in(self) -> torch.Tensor:
        return _StandIn(self._whole, self)

    def read(self, view: torch.Tensor, *, writes: bool) -> torch.Tensor:
        if writes or self._whole.numel() == 0:
            self.bounds = whole_of(self._whole.shape)
        elif view.numel() > 0:
            own = bounds_of(view, self._whole)
            self.bounds = _hull(own if self.bounds is None else self.bounds, own)
        ones = torch.ones((), dtype=view.dtype, device=_HOST).expand(view.shape)
        return ones.clone() if writes else ones


class Held:
    """Held serves a loader's reads from the part of one tensor that lies within `bounds`."""

    def __init__(self, name: str, part: torch.Tensor, shape: Sequence[int], bounds: Bounds) -> None:
        self._name, self._part, self._bounds = name, part, bounds
        self._whole = torch.empty(shape, dtype=part.dtype, device="meta")
        self._padded: torch.Tensor | None = None

    def stand_in(self) -> torch.Tensor:
        return self._part if self._part.shape == self._whole.shape else _StandIn(self._whole, self)

    def read(self, view: torch.Tensor, *, writes: bool) -> torch.Tensor:
        if view.numel() == 0:
            return torch.empty(view.shape, dtype=view.dtype, device=_HOST)
        bounds = bounds_of(view, self._whole)
        if writes or _hull(bounds, self._bounds) != self._bounds:
            raise BanyanError(
                f"tensor {self._name!r}: the loader now takes other parts of it than in its dry run"
            )
        if view.stride() == self._whole.stride() and view.shape == self._part.shape:
            return self._part
        if self._padded is None:  # Pages that are never touched take no memory.
            self._padded = torch.empty(self._whole.shape, dtype=view.dtype, device=_HOST)
            self._padded[self._bounds] = self._part
        return self._padded.as_strided(view.shape, view.stride(), view.storage_offset())


class _StandIn(torch.Tensor):
    _view: torch.Tensor
    _source: _Source

    @staticmethod
    def __new__(cls: type[_StandIn], view: torch.Tensor, source: _Source) -> _StandIn:
        made = torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.stride(), view.storage_offset(), dtype=view.dtype, device=_HOST
        )
        made._view, made._source = view, source
        return made

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args and isinstance(args[0], _StandIn) else None
        # In inference mode, `to`, `reshape` and `contiguous` count as views, though they may copy.
        if first is not None and func.is_view and func.overloadpacket is not torch.ops.aten.to:
            result = func(first._view, *args[1:], **kwargs)
            views = result if isinstance(result, list | tuple) else [result]
            if all(each.untyped_storage() is first._view.untyped_storage() for each in views):
                source = first._source
                return tree_map_only(torch.Tensor, lambda each: _StandIn(each, source), result)
        written = [first, kwargs.get("out")] if func._schema.is_mutable else []

        def read(each: _StandIn) -> torch.Tensor:
            return each._source.read(each._view, writes=any(each is other for other in written))

        values, keywords = tree_map_only(_StandIn, read, (args, kwargs))
        if func is torch.ops.aten.copy_.default and _is_dry(args[1]):
            return args[0]
        return func(*values, **keywords)


def _is_dry(source: object) -> bool:
    return isinstance(source, _StandIn) and isinstance(source._source, Reads)
