"""Copies tensors to a publisher's memory. Copies from a GPU are asynchronous."""

import weakref

import torch

from banyan._dtypes import Dtype
from banyan._memory import Room, Slab
from banyan.torch._fingerprint import fingerprints

_CUDA_HOST_REGISTER_PORTABLE = 1
# This part of a GPU's free memory may hold copies that wait for the bus.
_SPARE_PART = 0.25


def fingerprints_of(tensors: dict[int, torch.Tensor]) -> dict[int, int]:
    return fingerprints({key: _movable(each) for key, each in tensors.items()})


class Copies:
    """Each copy is ordered after the work on the tensor's stream, and before any that follows.

    With `stages`, that stream only copies within the GPU, as far as its memory allows, and another
    stream crosses the bus.
    """

    def __init__(self, *, stages: bool) -> None:
        self._stages = stages
        self._spare: dict[torch.device, float] = {}
        self._side: dict[torch.device, torch.cuda.Stream] = {}
        self._streams: set[torch.cuda.Stream] = set()

    def add(self, tensor: torch.Tensor, dtype: Dtype, first_byte: int, room: Room) -> None:
        """`first_byte` must begin a row, along the first dimension that is longer than 1."""
        source = _movable(tensor)
        target = source.dtype if dtype.size == 1 else getattr(torch, dtype.name)
        nbytes = room.end - room.first
        if nbytes < source.numel() * dtype.size:
            source = source.squeeze()
            row_bytes = source[0].numel() * dtype.size
            source = source.narrow(0, first_byte // row_bytes, nbytes // row_bytes)
        out = torch.from_numpy(room.array).view(target).view(source.shape)
        if not source.is_cuda:
            out.copy_(source)
            return
        _pin(room.slab)
        stream = torch.cuda.current_stream(source.device)
        if self._stages and self._has_room(source.device, nbytes):
            source = source.to(target, memory_format=torch.contiguous_format, copy=True)
            self._side[source.device].wait_stream(stream)
            stream = self._side[source.device]
            source.record_stream(stream)
        with torch.cuda.stream(stream):
            out.copy_(source, non_blocking=True)
        self._streams.add(stream)

    def ends(self) -> list[torch.cuda.Event]:
        """Returns events that complete when all copies so far are done."""
        return [stream.record_event(torch.cuda.Event(blocking=True)) for stream in self._streams]

    def _has_room(self, device: torch.device, nbytes: int) -> bool:
        if device not in self._spare:
            self._spare[device] = torch.cuda.mem_get_info(device)[0] * _SPARE_PART
            self._side[device] = torch.cuda.Stream(device)
        self._spare[device] -= nbytes
        return self._spare[device] >= 0


def _movable(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a plain tensor, since some operations refuse subclasses and 4- or 8-bit floats."""
    if type(tensor) is not torch.Tensor:
        tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
    return tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor


def _pin(slab: Slab) -> None:
    if slab.pinned:
        return
    runtime = torch.cuda.cudart()
    flags = _CUDA_HOST_REGISTER_PORTABLE
    torch.cuda.check_error(runtime.cudaHostRegister(slab.address, len(slab.array), flags))
    weakref.finalize(slab.array, runtime.cudaHostUnregister, slab.address)
    slab.pinned = True
