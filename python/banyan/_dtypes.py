"""The types of safetensors, and their names in PyTorch and NumPy."""

from functools import cache
from typing import NamedTuple


class Dtype(NamedTuple):
    stored: str
    name: str
    size: int
    # PyTorch counts a pair of 4-bit values as one element, and a file counts each.
    packed: int = 1


_ALL = [
    Dtype("BOOL", "bool", 1),
    Dtype("BF16", "bfloat16", 2),
    Dtype("C64", "complex64", 8),
    Dtype("F4", "float4_e2m1fn_x2", 1, packed=2),
    Dtype("F8_E4M3", "float8_e4m3fn", 1),
    Dtype("F8_E4M3FNUZ", "float8_e4m3fnuz", 1),
    Dtype("F8_E5M2", "float8_e5m2", 1),
    Dtype("F8_E5M2FNUZ", "float8_e5m2fnuz", 1),
    Dtype("F8_E8M0", "float8_e8m0fnu", 1),
    *(Dtype(f"F{8 * size}", f"float{8 * size}", size) for size in (2, 4, 8)),
    *(Dtype(f"I{8 * size}", f"int{8 * size}", size) for size in (1, 2, 4, 8)),
    *(Dtype(f"U{8 * size}", f"uint{8 * size}", size) for size in (1, 2, 4, 8)),
]
BY_NAME = {each.name: each for each in _ALL}
# BY_STORED lacks the two 6-bit types, which only files can hold.
BY_STORED = {each.stored: each for each in _ALL}
CASTABLE = frozenset(BY_NAME[name] for name in ("bfloat16", "float16", "float32", "float64"))


@cache
def name_of(dtype: object) -> str:
    """Returns the name of a PyTorch or NumPy dtype, which may also be given as a name."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def shape_in_arrays(stored: str, shape: list[int]) -> tuple[int, ...]:
    """Turns the shape that a file has into the one that an array has."""
    dtype = BY_STORED.get(stored)
    if dtype is None or dtype.packed == 1:
        return tuple(shape)
    return (*shape[:-1], shape[-1] // dtype.packed)
