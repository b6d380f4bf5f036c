"""An Embedding's table on the shards: its rate, its rows, and its optimizer's state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from banyan._declaration import Adagrad, Optimizer, Sgd, Table
from banyan._errors import BanyanError, InvalidArgumentError
from banyan._state import MOMENTS, Part, StateWorker
from banyan.torch._embedding import TableModule
from banyan.torch._row_gradient import RowGradient
from banyan.torch._rows import Rows
from banyan.torch._tensors import all_finite, host_zeros


class ShardTable:
    def __init__(
        self, name: str, module: TableModule, worker: StateWorker, group: Mapping[str, Any]
    ) -> None:
        """`group` is the parameter group that has the module's stand-in."""
        self.name, self.module, self._worker = name, module, worker
        self.gradient = RowGradient(name, module.stand_in)
        self._kind = type(module.optimizer)
        self._width = module._table.width
        self._unscheduled_rate = float(group.get("initial_lr", group["lr"]))
        self._loaded: tuple[int, list[Rows]] | None = None  # A load gives steps and moments.
        self._lost: str | None = None

    def declaration(self, group: int) -> Table:
        return replace(self.module._table, group=group)

    def settings(self, group: Mapping[str, Any]) -> Optimizer:
        """Returns the table's optimizer, with its rate scaled as its group's has been."""
        own = self.module.optimizer
        if type(own) is not self._kind:
            raise InvalidArgumentError(f"table {self.name!r} has another optimizer")
        factor = float(group["lr"]) / self._unscheduled_rate if self._unscheduled_rate else 1
        return replace(own, learning_rate=own.learning_rate * factor)

    def look_up(self, keys: torch.Tensor) -> torch.Tensor:
        self._check_open()
        rows = host_zeros(len(keys), self._width)
        self._worker.lookup(self.name, keys, rows).wait()
        return rows

    def push(self, rows: Rows) -> None:
        if not all_finite([rows.values]):
            raise InvalidArgumentError(f"table {self.name!r}: its gradient is not finite")
        self._worker.push_rows(self.name, rows.keys, rows.values)

    def read_values(self) -> Rows:
        return self._read([Part.VALUES])[0]

    def state_dict(self) -> dict[str, Any]:
        steps, moments = self._loaded or self._read_state()
        saved = {"step": steps, "unscheduled_lr": self._unscheduled_rate}
        return saved | {"moments": [[each.keys, each.values] for each in moments]}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """An empty dictionary stands for a table that has had no step."""
        empty = [Rows.none(self._width)] * len(self.moments())
        moments = [Rows.summed([(keys, values)]) for keys, values in saved.get("moments", empty)]
        if [each.values.shape[1] for each in moments] != [self._width] * len(empty):
            raise InvalidArgumentError(f"table {self.name!r}: the state is another optimizer's")
        self._unscheduled_rate = saved.get("unscheduled_lr", self._unscheduled_rate)
        self._loaded = (int(saved.get("step", 0)), moments)

    def changes(self) -> list[str]:
        """Describes what has been loaded, and is not on the shards yet."""
        lines = [] if self.module._rows is None else [self.module._rows.summary()]
        if self._loaded is not None:
            lines += [f"step {self._loaded[0]}", *(each.summary() for each in self._loaded[1])]
        return [f"loaded table {self.name!r} ({line})" for line in lines]

    def write_changes(self) -> None:
        """One rank calls it. Loaded rows replace all others, and keep their optimizer's state."""
        if not self.changes():
            return
        values = self.module._rows if self.module._rows is not None else self.read_values()
        steps, moments = self._loaded or self._read_state()
        self._worker.write_count(self.name, Part.ROW_COUNT, 0)
        self._worker.write_count(self.name, Part.STEPS, steps)
        for part, rows in zip((Part.VALUES, *MOMENTS), (values, *moments), strict=False):
            self._worker.write(self.name, part, rows.values, rows.keys)

    def forget_changes(self) -> None:
        self.module._rows = self._loaded = None

    def detach(self, *, keep_rows: bool) -> None:
        """Leaves the module with a copy of its rows, unless those exceed `max_saved_bytes`."""
        try:
            if not keep_rows:
                raise BanyanError("the job has failed")
            self.module._rows = self.module._all_rows()
            self.module._shards = None
        except BanyanError as error:
            self._lost = f"table {self.name!r} has left its job without its rows: {error}"

    @property
    def is_open(self) -> bool:
        return self._lost is None

    def _check_open(self) -> None:
        if self._lost is not None:
            raise InvalidArgumentError(self._lost)

    def moments(self) -> tuple[Part, ...]:
        return MOMENTS[: {Sgd: 0, Adagrad: 1}.get(self._kind, 2)]

    def _read_state(self) -> tuple[int, list[Rows]]:
        return self._worker.read_count(self.name, Part.STEPS), self._read(list(self.moments()))

    def _read(self, parts: list[Part]) -> list[Rows]:
        self._check_open()
        if not parts:
            return []
        count = self._worker.read_count(self.name, Part.ROW_COUNT)
        if (size := count * (8 + 4 * self._width)) > self.module.max_saved_bytes:
            raise InvalidArgumentError(
                f"table {self.name!r} has {size} bytes of rows, which is too large to save this "
                f"way: its max_saved_bytes is {self.module.max_saved_bytes}. Raise that, or use "
                "the shards' checkpoints, with resume=True or `banyan checkpoint export`"
            )
        keys = self._worker.read(
            self.name, Part.KEYS, host_zeros(count, dtype=torch.int64)
        ).unique()
        return [
            Rows(keys, self._worker.read(self.name, part, host_zeros(len(keys), self._width), keys))
            for part in parts
        ]
