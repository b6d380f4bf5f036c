"""Rows of a table under their keys, in host memory."""

from typing import NamedTuple

import torch

from banyan import _native
from banyan._declaration import Table, plain_table
from banyan.torch._fingerprint import fingerprint
from banyan.torch._tensors import host_floats, host_zeros


class Rows(NamedTuple):
    keys: torch.Tensor  # The keys are int64, distinct and sorted.
    values: torch.Tensor

    @classmethod
    def none(cls, width: int) -> "Rows":
        return cls(host_zeros(0, dtype=torch.int64), host_zeros(0, width))

    @classmethod
    def summed(cls, parts: list[tuple[torch.Tensor, torch.Tensor]]) -> "Rows":
        """Takes keys in any order. The rows of a key that comes twice add up."""
        keys, places = torch.cat([keys.cpu() for keys, _ in parts]).unique(return_inverse=True)
        values = torch.cat([host_floats(values) for _, values in parts])
        return cls(keys, host_zeros(len(keys), values.shape[1]).index_add_(0, places, values))

    def over(self, keys: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        """Returns `others`, a row for each of `keys`, overwritten with the rows that it has."""
        if len(self.keys) > 0:
            places = torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)
            found = self.keys[places] == keys
            others[found] = self.values[places[found]]
        return others

    def summary(self) -> str:
        return f"{len(self.keys)} rows {fingerprint(self.keys):x} {fingerprint(self.values):x}"


def initial_rows(table: Table, keys: torch.Tensor) -> torch.Tensor:
    """Returns the rows that the shards give for keys that have none yet."""
    rows = host_zeros(len(keys), table.width)
    _native.initial_rows(plain_table("", table), _native.Array(keys), _native.Array(rows))
    return rows
