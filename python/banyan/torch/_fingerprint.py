"""Tells whether tensors have changed, with no copy of them.

PyTorch's version counters miss writes through `.data`, NumPy and DLPack, so this reads the bytes.
Every device gives the same number.
"""

from collections.abc import Mapping
from functools import cache
from typing import TypeVar

import torch

from banyan import _native
from banyan._fingerprint import COLUMNS, ROWS, on_host

_Key = TypeVar("_Key")


def fingerprints(tensors: Mapping[_Key, torch.Tensor]) -> dict[_Key, int]:
    """Returns each tensor's fingerprint, and waits for each device only once."""
    found: dict[_Key, int] = {}
    queued: dict[torch.device, dict[_Key, torch.Tensor]] = {}
    for key, tensor in tensors.items():
        plain = tensor.detach().contiguous()
        if plain.is_cpu:
            found[key] = on_host(_native.Array(plain))
        else:
            queued.setdefault(plain.device, {})[key] = on_own_device(plain)
    for sums in queued.values():
        values = torch.stack(list(sums.values())).tolist()
        found |= {key: value % 2**64 for key, value in zip(sums, values, strict=True)}
    return {key: found[key] for key in tensors}


def fingerprint(tensor: torch.Tensor) -> int:
    return fingerprints({0: tensor})[0]


def on_own_device(tensor: torch.Tensor) -> torch.Tensor:
    """Computes a contiguous tensor's fingerprint as a signed number, with PyTorch's operations."""
    columns, rows = _factors(tensor.device)
    row_bytes = 4 * len(columns)
    total = rows.new_zeros(())
    if tensor.numel() == 0:
        return total
    for index, slab in enumerate(tensor.view(-1).view(torch.uint8).split(row_bytes * len(rows))):
        padding = -len(slab) % row_bytes
        whole = (
            torch.cat([slab, slab.new_zeros(padding)])
            if padding or slab.storage_offset() % 4
            else slab
        )
        sums = (whole.view(torch.int32).view(-1, len(columns)) * columns).sum(1)
        total += (sums * rows[: len(sums)]).sum() * (2 * index + 1)
    return total


@cache
def _factors(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(COLUMNS).to(device, torch.int64), torch.from_numpy(ROWS).to(device)
