"""Turns what a program gives `publish` into the pieces of this rank's share."""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from banyan._arrays import Array, is_torch, lend
from banyan._dtypes import BY_NAME, CASTABLE, Dtype, name_of
from banyan._errors import InvalidArgumentError, refusal


@dataclass(frozen=True)
class Slice:
    """Gives `publish` some rows of a tensor, whose other rows other ranks publish."""

    rows: Array
    shape: Sequence[int]  # This shape is the whole tensor's.
    first_row: int


@dataclass(frozen=True)
class Part:
    """Gives `publish` one block of a tensor, which begins at `offsets` in each dimension."""

    values: Array
    shape: Sequence[int]  # This shape is the whole tensor's.
    offsets: Sequence[int]


Value: TypeAlias = "Array | Slice | Part | list[Part]"
Files: TypeAlias = "Mapping[str, bytes | os.PathLike[str]] | str | os.PathLike[str]"

# A folder's own weights are left out, since the tensors take their place.
_WEIGHTS_ENDINGS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack")
_OWN_STEMS = ("model", "adapter_model")
_WEIGHTS_STEMS = (*_OWN_STEMS, "pytorch_model", "tf_model", "flax_model", "consolidated")


@dataclass(slots=True)
class Piece:
    name: str
    dtype: Dtype  # This is the type that is published, which a cast may have changed.
    shape: list[int]  # This shape is the whole tensor's, as a file has it.
    part: list[int] | None  # A part has a first index and an end for each dimension.
    # `values` is a PyTorch tensor or a contiguous view on the host, and None once it is copied.
    values: Array
    nbytes: int
    # No checksum is needed where PyTorch vouches that ranks with the same part have the same bytes.
    compared: bool = True
    is_file: bool = False
    same_as: int = -1
    checksum: int = 0

    def location(self) -> Hashable:
        """Returns a key that is the same for tied weights."""
        values = self.values
        where = (
            (values.device, values.data_ptr(), values.dtype, values.stride())
            if is_torch(values)
            else values.address
        )
        return where, self.dtype, tuple(self.shape), self.part and tuple(self.part)

    def packed_address(self) -> int | None:
        """Returns the host address of the piece's bytes, if they lie there as published."""
        values = self.values
        if not is_torch(values):
            return int(values.address)
        plain = type(values) is sys.modules["torch"].Tensor and values.is_cpu
        packed = plain and values.is_contiguous() and name_of(values.dtype) == self.dtype.name
        # FSDP frees the storage of tensors that keep their shapes.
        return values.data_ptr() if packed and values.untyped_storage().nbytes() else None

    def entry(self) -> tuple[bool, str, str, list[int], list[int] | None, int, int]:
        stored = self.dtype.stored
        return self.is_file, self.name, stored, self.shape, self.part, self.same_as, self.checksum


def cast_of(dtype: object) -> Dtype | None:
    if dtype is not None and BY_NAME.get(name_of(dtype)) not in CASTABLE:
        raise InvalidArgumentError(f"dtype must be a floating type of 16 to 64 bits, not {dtype}")
    return None if dtype is None else BY_NAME[name_of(dtype)]


def pieces_of(name: str, value: Value, cast: Dtype | None) -> Iterator[Piece]:
    if not isinstance(name, str):
        raise InvalidArgumentError(f"a tensor's name must be text, not {name!r}")
    name.encode()  # Encoding raises for a lone surrogate.
    sharding = sys.modules.get("torch.distributed.tensor")
    if sharding is not None and isinstance(value, sharding.DTensor):
        from banyan.torch._sharded import own_parts

        for part in own_parts(name, value):
            piece = _piece(name, part, cast)
            piece.compared = False
            yield piece
    elif is_torch(value) and hasattr(value, "local_shards"):
        for shard in value.local_shards():
            whole = value.size()  # type: ignore[union-attr]
            yield _piece(name, Part(shard.tensor, whole, shard.metadata.shard_offsets), cast)
    elif isinstance(value, list) and all(isinstance(each, Part) for each in value):
        yield from (_piece(name, each, cast) for each in value)
    else:
        yield _piece(name, value, cast)


def pieces_of_files(files: Files) -> Iterator[Piece]:
    if not isinstance(files, Mapping):
        files = _files_beside_weights(Path(files))
    for name, given in files.items():
        if not isinstance(name, str) or not isinstance(given, bytes | os.PathLike):
            raise InvalidArgumentError(
                f"file {name!r} must be named by text, and be bytes or a Path"
            )
        if name.startswith(_OWN_STEMS) and ".safetensors" in name:
            raise InvalidArgumentError(f"file {name!r} has a name that the tensors may need")
        data = given if isinstance(given, bytes) else Path(given).read_bytes()
        view = lend(name, np.frombuffer(data, np.uint8), receives=False).view
        yield Piece(name, BY_NAME["uint8"], [len(data)], None, view, len(data), is_file=True)


def _files_beside_weights(folder: Path) -> dict[str, Path]:
    def is_weights(name: str) -> bool:
        ends = name.removesuffix(".index.json").endswith(_WEIGHTS_ENDINGS)
        return ends and name.startswith(_WEIGHTS_STEMS)

    paths = sorted(folder.iterdir())
    return {path.name: path for path in paths if not path.is_dir() and not is_weights(path.name)}


def _piece(name: str, given: Array | Slice | Part, cast: Dtype | None) -> Piece:
    array = (
        given.rows
        if isinstance(given, Slice)
        else given.values
        if isinstance(given, Part)
        else given
    )
    values, dtype = _plain(name, array, cast)
    own = list(values.shape)
    shape, part = own, None
    if isinstance(given, Slice | Part):
        shape = [*map(operator.index, given.shape)]
        part = _bounds(name, given, own, shape)
    nbytes = math.prod(own) * dtype.size
    if dtype.packed > 1:
        if not shape:
            raise refusal(name, f"a file cannot hold a lone {dtype.name}")
        shape = [*shape[:-1], shape[-1] * dtype.packed]
        part = part and [*part[:-2], *(each * dtype.packed for each in part[-2:])]
    return Piece(name, dtype, shape, part, values, nbytes)


def _bounds(name: str, given: Slice | Part, own: list[int], shape: list[int]) -> list[int] | None:
    if 0 in own and shape:
        return [0] * (2 * len(shape))
    if isinstance(given, Slice):
        first_row = operator.index(given.first_row)
        if first_row < 0 or len(own) != len(shape) or own[1:] != shape[1:]:
            raise refusal(name, f"{own} from row {first_row} are no rows of {shape}")
        offsets = [first_row, *[0] * len(shape)][: len(shape)]
    else:
        offsets = [*map(operator.index, given.offsets)]
        if not len(own) == len(offsets) == len(shape) or min(offsets, default=0) < 0:
            raise refusal(name, f"{own} at {offsets} is no part of {shape}")
    ends = [end for first, size in zip(offsets, own, strict=True) for end in (first, first + size)]
    return ends or None


def _plain(name: str, array: Array, cast: Dtype | None) -> tuple[Array, Dtype]:
    if is_torch(array):
        if array.is_meta:
            raise refusal(name, "it is on the meta device, and has no values")
        if array.layout != sys.modules["torch"].strided:
            raise refusal(name, "it is not dense")
        values = array.detach().resolve_conj().resolve_neg()
    else:
        values = lend(name, array, receives=False).view
        if values.gpu is not None:
            raise refusal(name, "of arrays on a GPU, only PyTorch's can be published")
    dtype = BY_NAME.get(name_of(values.dtype))
    if dtype is None:
        raise refusal(name, f"a safetensors file cannot hold {name_of(values.dtype)}")
    if cast is None or cast == dtype or dtype not in CASTABLE:
        return values, dtype
    if is_torch(array):
        return values, cast
    if not isinstance(array, np.ndarray) or cast.name == "bfloat16":
        raise refusal(name, f"it cannot be cast to {cast.name}, since it is not PyTorch's")
    return lend(name, array.astype(cast.name), receives=False).view, cast
