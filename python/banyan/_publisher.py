"""The trainer's end of a feed."""

from __future__ import annotations

import math
import operator
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from banyan import _native
from banyan._arrays import Array, is_torch, lend
from banyan._errors import InvalidArgumentError, refusal
from banyan._options import Options, Settings
from banyan._place import launchers_place

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# Each type's name in a safetensors file, and its bytes.
_TYPES = {
    "bool": ("BOOL", 1),
    "bfloat16": ("BF16", 2),
    "complex64": ("C64", 8),
    "float8_e4m3fn": ("F8_E4M3", 1),
    "float8_e5m2": ("F8_E5M2", 1),
    "float8_e8m0fnu": ("F8_E8M0", 1),
    **{f"float{8 * size}": (f"F{8 * size}", size) for size in (2, 4, 8)},
    **{f"int{8 * size}": (f"I{8 * size}", size) for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": (f"U{8 * size}", size) for size in (1, 2, 4, 8)},
}


@dataclass(frozen=True)
class Slice:
    """Some rows of a tensor, whose other rows other ranks publish."""

    rows: Array
    shape: Sequence[int]  # The whole tensor's.
    first_row: int


class Publisher:
    """One rank of a feed's publisher. For one thread at a time."""

    _unflushed = False

    def __init__(self, feed: str, **options: Unpack[Options]) -> None:
        """All the launcher's ranks publish together, unless `rank` and `workers` say otherwise."""
        settings = Settings.of(options)
        place = launchers_place(settings)
        settings |= {"job": feed, "min_workers": 1, "rank": place.rank, "workers": place.workers}
        self._native: _native.Publisher | None = _native.Publisher(settings.for_library())

    def publish(self, tensors: Mapping[str, Array | Slice], number: int | None = None) -> int:
        """Makes a version of all ranks' tensors, and returns its number.

        It returns when every rank has called it and this one has copied its share. The version
        travels afterwards. Of a plain array that several ranks give, the lowest rank's counts.
        """
        number = None if number is None else operator.index(number)
        if number is not None and not 0 <= number < 2**64:
            raise InvalidArgumentError(f"a version's number must be from 0, not {number}")
        slices = [
            _plain(name, each) for name, value in tensors.items() for each in _own(value, name)
        ]
        number = self._open().publish(slices, number)
        self._unflushed = True
        return number

    def flush(self) -> None:
        """Waits until there is a subscriber, and all that answer have the last version."""
        self._open().await_subscribers()
        self._unflushed = False

    def close(self, *, flush: bool = True) -> None:
        try:
            if flush and self._native is not None:
                self.flush()
        finally:
            self._native, self._unflushed = None, False

    def __del__(self) -> None:
        if self._unflushed:
            why = "a Publisher was not closed, so its last version may have reached nobody"
            warnings.warn(why, RuntimeWarning, stacklevel=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close(flush=error is None)

    def _open(self) -> _native.Publisher:
        if self._native is None:
            raise InvalidArgumentError("the publisher has been closed")
        return self._native


def _own(value: Array, name: str) -> Iterator[Array | Slice]:
    """This rank's parts of a tensor, which PyTorch may have spread over all."""
    sharding = sys.modules.get("torch.distributed.tensor")
    if sharding is not None and isinstance(value, sharding.DTensor):
        from banyan.torch._sharded import own_rows

        yield own_rows(value)
    elif is_torch(value) and hasattr(value, "local_shards"):
        for shard in value.local_shards():
            if any(shard.metadata.shard_offsets[1:]):
                raise refusal(name, "it is a ShardedTensor that is not split by rows")
            yield Slice(shard.tensor, value.size(), shard.metadata.shard_offsets[0])
    else:
        yield value


def _plain(name: str, given: Array | Slice) -> tuple[str, str, list[int], int, _native.Array]:
    array = given.rows if isinstance(given, Slice) else given
    dtype = str(array.dtype).removeprefix("torch.") if is_torch(array) else None
    if dtype is not None:
        if array.is_meta:
            raise refusal(name, "it is on the meta device, and has no values")
        array = array.detach().resolve_conj().resolve_neg().cpu()
        if dtype.startswith("float8"):  # Older versions of DLPack lack these.
            array = array.view(sys.modules["torch"].uint8)
    view = lend(name, array, receives=False).view
    dtype = dtype or view.dtype
    if dtype not in _TYPES:
        raise refusal(name, f"a safetensors file cannot hold {dtype}")
    if view.gpu is not None:
        raise refusal(name, "of arrays on a GPU, only PyTorch's can be published")
    stored, size = _TYPES[dtype]
    if not isinstance(given, Slice):
        return name, stored, view.shape, 0, view
    shape = list(given.shape)
    if given.first_row < 0 or (0 not in view.shape and view.shape[1:] != shape[1:]):
        raise refusal(name, f"{view.shape} from row {given.first_row} are no rows of {shape}")
    return name, stored, shape, given.first_row * math.prod(shape[1:]) * size, view
