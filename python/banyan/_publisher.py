"""The trainer's end of a feed."""

from __future__ import annotations

import math
import operator
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from banyan import _native
from banyan._arrays import Array, is_torch, lend
from banyan._errors import BanyanError, InvalidArgumentError, refusal
from banyan._exit import at_exit
from banyan._feed import require_scheduler
from banyan._keywords import Options
from banyan._options import Settings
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


# Publishers whose last version may have reached nobody, with their feeds. Exit waits for them.
_unflushed: dict[_native.Publisher, str] = {}
_dropped: set[_native.Publisher] = set()


class Publisher:
    """One rank of a feed's publisher. For one thread at a time."""

    _member: _native.Publisher | None = None

    def __init__(self, feed: str, **options: Unpack[Options]) -> None:
        """All the launcher's ranks publish together, unless `rank` and `workers` say otherwise."""
        settings = Settings.of(options)
        place = launchers_place(settings)
        settings |= {"job": feed, "min_workers": 1, "rank": place.rank, "workers": place.workers}
        require_scheduler(settings)
        _forget_dropped(feed)
        self._feed = feed
        self._member = _native.Publisher(settings.for_library())

    def publish(self, tensors: Mapping[str, Array | Slice], number: int | None = None) -> int:
        """Makes a version of all ranks' tensors, and returns its number.

        It returns when every rank has called it and this one has copied its share. The version
        travels afterwards. If one rank's tensors are refused, or it times out, it raises at all.
        """
        native = self._open()
        try:
            # These may take collectives, which all ranks must make, and in one order.
            given = {name: _own_rows(tensors[name]) for name in sorted(tensors, key=str)}
            number = None if number is None else operator.index(number)
            _check_range("a version's number", number, 2**64)
            slices = [
                _plain(name, each) for name, value in given.items() for each in _own(value, name)
            ]
        except BaseException as error:
            native.pass_version(f"{type(error).__name__}: {error}".encode(errors="replace"))
            raise
        number = native.publish(slices, number)
        _unflushed[native] = self._feed
        return number

    def flush(self, replicas: int | None = None) -> int:
        """Waits until `replicas` subscribers have the last version, and returns how many do.

        By default it waits until there is a subscriber, and all that answer have the version.
        """
        _check_range("the number of replicas", replicas, 2**32)
        native = self._open()
        count = native.await_subscribers(replicas)
        if replicas != 0:
            _unflushed.pop(native, None)
        return count

    def close(self, *, flush: bool = True) -> None:
        if self._member is None:
            return
        try:
            if flush:
                self.flush()
        finally:
            _unflushed.pop(self._member, None)
            self._member = None

    def __del__(self) -> None:
        if self._member is not None and self._member in _unflushed:
            _dropped.add(self._member)
            why = "a Publisher was not closed, so it stays until its feed is opened again, or exit"
            warnings.warn(why, RuntimeWarning, stacklevel=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close(flush=error is None or (isinstance(error, SystemExit) and not error.code))

    def _open(self) -> _native.Publisher:
        if self._member is None:
            raise InvalidArgumentError("the publisher has been closed")
        return self._member


def _check_range(what: str, number: int | None, end: int) -> None:
    if number is not None and not 0 <= number < end:
        raise InvalidArgumentError(f"{what} must be from 0, not {number}")


def _forget_dropped(feed: str) -> None:
    for native in [each for each in _dropped if _unflushed[each] == feed]:
        _dropped.remove(native)
        del _unflushed[native]


def _flush_at_exit(native: _native.Publisher, feed: str) -> bool:
    try:
        native.await_subscribers(None)
    except BanyanError as error:
        warnings.warn(f"the last version of feed {feed!r} is lost: {error}", stacklevel=1)
        return False
    return True


def _flush_all(failed: bool) -> bool:
    safe = [failed or _flush_at_exit(*each) for each in _unflushed.copy().items()]
    _forget_all()
    return all(safe)


def _forget_all() -> None:
    _unflushed.clear()
    _dropped.clear()


at_exit(_flush_all)
os.register_at_fork(after_in_child=_forget_all)


def _own_rows(value: Array | Slice) -> Array | Slice:
    sharding = sys.modules.get("torch.distributed.tensor")
    if sharding is None or not isinstance(value, sharding.DTensor):
        return value
    from banyan.torch._sharded import own_rows

    return own_rows(value)


def _own(value: Array, name: str) -> Iterator[Array | Slice]:
    """This rank's parts of a tensor, which may be a ShardedTensor."""
    if is_torch(value) and hasattr(value, "local_shards"):
        for shard in value.local_shards():
            if any(shard.metadata.shard_offsets[1:]):
                raise refusal(name, "it is a ShardedTensor that is not split by rows")
            yield Slice(shard.tensor, value.size(), shard.metadata.shard_offsets[0])
    else:
        yield value


def _plain(name: str, given: Array | Slice) -> tuple[str, str, list[int], int, _native.Array]:
    if not isinstance(name, str):
        raise InvalidArgumentError(f"a tensor's name must be text, not {name!r}")
    name.encode()  # It raises for a lone surrogate.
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
    shape, first_row = [*map(operator.index, given.shape)], operator.index(given.first_row)
    if first_row < 0 or (0 not in view.shape and view.shape[1:] != shape[1:]):
        raise refusal(name, f"{view.shape} from row {first_row} are no rows of {shape}")
    return name, stored, shape, first_row * math.prod(shape[1:]) * size, view
