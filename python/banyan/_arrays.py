"""Prepares callers' arrays for the library: contiguous, aligned, and with their CUDA stream."""

import sys
from dataclasses import dataclass
from typing import Any, TypeAlias

from banyan import _native
from banyan._errors import refusal

# An Array is a NumPy array, or anything with __dlpack__.
Array: TypeAlias = Any


def is_torch(array: Array) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def describe(name: str, array: Array) -> _native.Array:
    if is_torch(array):
        torch, array = sys.modules["torch"], array.detach()
        # A tensor's __dlpack__ would make the default stream wait for the current one.
        if array.is_cuda and array.layout == torch.strided:
            array = torch.utils.dlpack.to_dlpack(array)
    try:
        return _native.Array(array)
    except TypeError as error:
        raise refusal(name, str(error)) from None


@dataclass(frozen=True)
class BorrowedArray:
    view: _native.Array
    stream: int
    # An array that cannot be used as it lies is kept here, with the copy that stands in for it.
    staged: tuple[Array, Array] | None

    def write_back(self) -> None:
        if self.staged is not None:
            original, copy = self.staged
            original[...] = copy


def lend(name: str, array: Array, *, receives: bool) -> BorrowedArray:
    view = describe(name, array)
    if receives and not view.writable:
        raise refusal(name, "the array is read-only")
    torch_like = is_torch(array)
    staged = None
    # Weights that are mapped from a file may start at any byte.
    if not view.contiguous or (torch_like and array.data_ptr() % array.element_size()):
        if not torch_like and not hasattr(array, "copy"):
            raise refusal(name, "the array is not contiguous, and cannot be copied")
        original = array.detach() if torch_like else array
        copy = (
            original.clone(memory_format=sys.modules["torch"].contiguous_format)
            if torch_like
            else original.copy(order="C")
        )
        view = describe(name, copy)
        staged = (original, copy) if receives else None
    stream = 0
    if torch_like and view.gpu is not None:
        stream = sys.modules["torch"].cuda.current_stream(view.gpu).cuda_stream
    return BorrowedArray(view, stream, staged)
