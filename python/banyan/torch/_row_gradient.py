"""A table's gradient, which lies in the `.grad` of its stand-in between backward passes."""

import torch

from banyan._errors import InvalidArgumentError
from banyan.torch._rows import Rows
from banyan.torch._tensors import host_floats


class RowGradient:
    """Autograd and DDP need `.grad` to have its parameter's shape, so passes set rows aside."""

    def __init__(self, name: str, stand_in: torch.Tensor) -> None:
        self._name, self._stand_in = name, stand_in
        self._keys = Rows.none(0).keys
        self._aside: Rows | None = None
        self._arrived: list[tuple[int, torch.Tensor, torch.Tensor]] = []

    def current(self) -> Rows | None:
        if (gradient := self._stand_in.grad) is None:
            return None
        if len(gradient) != len(self._keys):
            why = "its gradient can be changed in place or set to None, and not replaced"
            raise InvalidArgumentError(f"table {self._name!r}: {why}")
        return Rows(self._keys, host_floats(gradient))

    def add(self, keys: torch.Tensor, gradient: torch.Tensor) -> None:
        self._arrived.append((torch._C._current_graph_task_id(), keys, gradient))

    def set_aside(self) -> None:
        """Takes the rows out of `.grad` as a pass begins. A zeroed gradient has no rows."""
        rows = self.current()
        self._aside = rows if rows is not None and rows.values.any() else None
        self._stand_in.grad = None if rows is None else torch.zeros_like(self._stand_in)

    def accumulate(self) -> None:
        """Takes in this pass's rows, and none that `torch.autograd.grad` has asked for."""
        task = torch._C._current_graph_task_id()
        parts = [(keys, values) for own, keys, values in self._arrived if own == task]
        self._arrived = [each for each in self._arrived if each[0] != task]
        parts += [self._aside] if self._aside is not None else []
        self._aside = Rows.summed(parts) if parts else None

    @property
    def aside(self) -> Rows | None:
        return self._aside

    def put_back(self, rows: Rows | None) -> None:
        """Puts the rows into `.grad` when a pass has ended."""
        self._aside = self._stand_in.grad = None
        self._arrived.clear()
        if rows is not None:
            self._keys = rows.keys
            self._stand_in.grad = torch.zeros_like(self._stand_in)
            self._stand_in.grad.data = rows.values.to(self._stand_in.device, copy=True)
