"""Turns PyTorch's tensors and operators into the library's calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from banyan import _native
from banyan._errors import InvalidArgumentError

ALL_REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, BARRIER = range(5)

_MEAN, _SUM = 1, 2
_REDUCTIONS = {
    ReduceOp.AVG: _MEAN,
    ReduceOp.SUM: _SUM,
    ReduceOp.PREMUL_SUM: _SUM,
    ReduceOp.MIN: 3,
    ReduceOp.MAX: 4,
    ReduceOp.PRODUCT: 5,
    ReduceOp.BAND: 6,
    ReduceOp.BOR: 7,
    ReduceOp.BXOR: 8,
}
_REDUCIBLE = (
    *(torch.float32, torch.float16, torch.bfloat16, torch.float64),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)
_TYPES = {dtype: (code, "") for code, dtype in enumerate(_REDUCIBLE)}
_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _room_for(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def _plain_copy(tensor: Tensor) -> Tensor:
    return _room_for(tensor).copy_(tensor.detach())


def _overlap(part: Tensor, whole: Tensor, offset: int) -> bool:
    """Whether `part` overlaps `whole` anywhere but in its own place, at element `offset`."""
    distance = part.data_ptr() - whole.data_ptr()
    return -part.nbytes < distance < whole.nbytes and distance != offset * whole.element_size()


def _span(tensor: Tensor) -> tuple[int, int]:
    """Returns the addresses of the tensor's first byte and of the one past its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _meet(some: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    ours, theirs = ([_span(each) for each in group if each.numel()] for group in (some, others))
    return any(begin < stop and start < end for begin, end in ours for start, stop in theirs)


class Claim(NamedTuple):
    """A Claim lists the program's memory that a call reads and writes.

    The library orders the calls whose memory it sees. A staged call hides some behind a copy, which
    is made when it starts or when it is waited for.
    """

    reads: Sequence[Tensor]
    writes: Sequence[Tensor]
    staged: bool

    def conflicts(self, other: Claim) -> bool:
        return (self.staged or other.staged) and (
            _meet(self.writes, [*other.reads, *other.writes]) or _meet(self.reads, other.writes)
        )


def _scales(op: Any, dtype: torch.dtype) -> bool:
    if op.op != ReduceOp.PREMUL_SUM:
        return False
    if not dtype.is_floating_point and not dtype.is_complex:
        raise InvalidArgumentError(f"{_name(dtype)} cannot be reduced by PREMUL_SUM")
    return True


def _check_distinct(tensor: Tensor) -> None:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    if tensor.numel() and any(size > 1 and step == 0 for size, step in steps):
        raise InvalidArgumentError("a result cannot go into an expanded tensor; clone it first")


def _check_alike(tensors: Sequence[Tensor]) -> None:
    first = tensors[0]
    for other in tensors[1:]:
        if other.dtype != first.dtype or other.device != first.device:
            raise InvalidArgumentError(
                f"one tensor is {_name(first.dtype)} on {first.device}, "
                f"and another {_name(other.dtype)} on {other.device}"
            )


class Calls:
    """Calls makes the library's calls for one of PyTorch's, and lists the copies that follow."""

    __slots__ = (
        *("_follow", "_group", "_rank"),
        *("claims", "copies", "device", "kept", "outcomes", "stream"),
    )

    def __init__(
        self, group: _native.Group, rank: int, follow: Callable[[Claim, Calls], None]
    ) -> None:
        """`follow` waits for the other calls that a claim conflicts with."""
        self._group, self._rank, self._follow = group, rank, follow
        self.claims: list[Claim] = []
        self.outcomes: list[_native.Outcome] = []
        self.kept: list[Tensor] = []  # The library uses these tensors' memory.
        self.copies: list[tuple[Tensor, Tensor]] = []  # Each pair is (destination, source).
        # `device` and `stream` are set only for tensors on a GPU.
        self.device: torch.device | None = None
        self.stream: int | None = None

    def all_reduce(self, tensor: Tensor, op: Any) -> None:
        scales = _scales(op, tensor.dtype)
        values = self._writable(tensor)
        self._claim((), (tensor,), scales or values is not tensor)
        if values is not tensor:
            values.copy_(tensor.detach())
        if scales:
            values.detach().mul_(op.factor)
        self._start(ALL_REDUCE, None, values, op=op)
        self._copy_back(tensor, values)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        if root == self._rank:
            self._claim((tensor,), (), not _is_plain(tensor))
            self._start(BROADCAST, None, self._readable(tensor), root=root)
            return
        self._claim((), (tensor,), not _is_plain(tensor))
        values = self._writable(tensor)
        self._start(BROADCAST, None, values, root=root)
        self._copy_back(tensor, values)

    def all_gather(self, output: Tensor, part: Tensor) -> None:
        _check_alike((output, part))
        whole = self._writable(output)
        clones = not _is_plain(part) or _overlap(part, whole, self._rank * part.numel())
        self._claim((part,), (output,), clones or whole is not output)
        self._start(ALL_GATHER, _plain_copy(part) if clones else part, whole)
        self._copy_back(output, whole)

    def all_gather_list(self, outputs: Sequence[Tensor], part: Tensor) -> None:
        _check_alike((part, *outputs))
        for output in outputs:
            _check_distinct(output)
        self._claim((part,), outputs, staged=True)
        counts = [output.numel() for output in outputs]
        whole = torch.empty(sum(counts), dtype=part.dtype, device=part.device)
        self._start(ALL_GATHER, self._readable(part), whole, counts=counts)
        for output, piece in zip(outputs, whole.split(counts), strict=True):
            self._copy_back(output, piece.view(output.shape))

    def reduce_scatter(
        self, output: Tensor, whole: Tensor, op: Any, counts: Sequence[int] = ()
    ) -> None:
        _check_alike((output, whole))
        scales = _scales(op, whole.dtype)
        part = self._writable(output)
        offset = sum(counts[: self._rank]) if counts else self._rank * part.numel()
        clones = scales or not _is_plain(whole) or _overlap(part, whole, offset)
        self._claim((whole,), (output,), clones or part is not output)
        source = _plain_copy(whole) if clones else whole
        if scales:
            source.mul_(op.factor)
        self._start(REDUCE_SCATTER, source, part, op=op, counts=counts)
        self._copy_back(output, part)

    def reduce_scatter_list(self, output: Tensor, parts: Sequence[Tensor], op: Any) -> None:
        _check_alike((output, *parts))
        self._follow(Claim(parts, (), staged=True), self)
        whole = torch.cat([part.detach().reshape(-1) for part in parts])
        self.reduce_scatter(output, whole, op, [part.numel() for part in parts])

    def reduce(self, tensor: Tensor, op: Any, root: int, ranks: int) -> None:
        """Reduces by a reduce-scatter in which the root has the only part."""
        counts = [tensor.numel() if rank == root else 0 for rank in range(ranks)]
        output = tensor if root == self._rank else tensor.new_empty(0)
        self.reduce_scatter(output, tensor, op, counts)

    def barrier(self) -> None:
        self.outcomes.append(self._group.start(BARRIER, 0, "", 0, 0, 0, 0, 0, 0, (), None))

    def _claim(self, reads: Sequence[Tensor], writes: Sequence[Tensor], staged: bool) -> None:
        claim = Claim(reads, writes, staged)
        self._follow(claim, self)
        self.claims.append(claim)

    @staticmethod
    def _readable(tensor: Tensor) -> Tensor:
        return tensor if _is_plain(tensor) else _plain_copy(tensor)

    @staticmethod
    def _writable(tensor: Tensor) -> Tensor:
        if _is_plain(tensor):
            return tensor
        _check_distinct(tensor)
        return _room_for(tensor)

    def _copy_back(self, tensor: Tensor, values: Tensor) -> None:
        """Queues a copy. Call it after `_start`: a refused call must leave its tensors alone."""
        if values is not tensor:
            self.copies.append((tensor, values))

    def _start(
        self,
        kind: int,
        source: Tensor | None,
        output: Tensor,
        *,
        op: Any = None,
        root: int = 0,
        counts: Sequence[int] = (),
    ) -> None:
        dtype = output.dtype
        reduction = 0 if op is None else _REDUCTIONS[op.op]
        known = _TYPES.get(dtype)
        if known is None and dtype.is_complex and reduction <= _SUM:
            known = _TYPES[dtype.to_real()][0], f"halves of {_name(dtype)}"
            counts = [2 * count for count in counts]
        elif known is None and op is None:
            known = _TYPES[_BY_SIZE[dtype.itemsize]][0], _name(dtype)
        elif known is None:
            raise InvalidArgumentError(f"{_name(dtype)} cannot be reduced by {op.op.name}")
        if not output.is_cpu:
            self.device = output.device
            self.stream = torch.cuda.current_stream(output.device).cuda_stream
        self.kept += (output,) if source is None else (output, source)
        given = (0, 0) if source is None else (source.data_ptr(), source.nbytes)
        taken = output.data_ptr(), output.nbytes
        self.outcomes.append(
            self._group.start(kind, *known, reduction, root, *given, *taken, counts, self.stream)
        )
