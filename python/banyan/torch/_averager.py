"""Averages a step's gradients over all ranks, in one round.

Each parameter is a tensor of its own, so error feedback does not depend on how they are bucketed.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import distributed

from banyan._declaration import Tensor
from banyan._launch import Cluster
from banyan._options import Settings
from banyan._worker import Handle, Worker
from banyan.torch._tensors import all_finite

Batch = Sequence[tuple[str, torch.Tensor]]


class Averager:
    """With a `local` group, each of a host's ranks averages only its slice with other hosts."""

    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        like: Mapping[str, torch.Tensor],
        local: distributed.ProcessGroup | None = None,
    ) -> None:
        self._local = local
        self._slices = local.size() if local is not None else 1
        self._lossy = settings.lossy
        self._like = {
            name: torch.empty((), dtype=each.dtype, device=each.device).expand(self._carried(each))
            for name, each in like.items()
        }
        self._batches: list[tuple[Batch, Callable[[], None]]] = []
        self.worker = Worker(settings, cluster)
        try:
            self.worker.declare(
                {name: Tensor(each, initial=False) for name, each in self._like.items()}
            )
        except BaseException:
            self.worker._abort()
            raise

    def start(self, batch: Batch) -> None:
        """Starts averaging tensors of one type and device. They hold their means after `finish`."""
        if self._local is None:
            for name, gradient in batch:
                self.worker.all_reduce(name, gradient)
            self._batches.append((batch, lambda: None))
            return
        whole = torch.cat([self._in_rows(gradient) for _, gradient in batch], dim=1)
        whole.div_(self._slices)  # Dividing first keeps the sum from overflowing.
        own = whole.new_empty(whole.shape[1])
        distributed.reduce_scatter(own, list(whole), group=self._local)
        widths = [self._width(gradient) for _, gradient in batch]
        handles = [
            self.worker.all_reduce(name, part)
            for (name, _), part in zip(batch, own.split(widths), strict=True)
        ]
        self._batches.append((batch, lambda: self._gather(batch, handles, own, widths)))

    def finish(self) -> None:
        batches, self._batches = self._batches, []
        ended = self.worker.end_round()
        for _, complete in batches:
            complete()
        ended.wait()
        if self._lossy and not all_finite(each for batch, _ in batches for _, each in batch):
            clear_feedback(self.worker, self._like)
            self.worker.end_round().wait()

    def _width(self, tensor: torch.Tensor) -> int:
        return -(-tensor.numel() // self._slices)

    def _carried(self, tensor: torch.Tensor) -> Sequence[int]:
        return tensor.shape if self._local is None else [self._width(tensor)]

    def _in_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        flat = tensor.reshape(-1)
        if padding := -flat.numel() % self._slices:
            flat = torch.nn.functional.pad(flat, (0, padding))
        return flat.view(self._slices, self._width(tensor))

    def _gather(
        self, batch: Batch, handles: list[Handle], own: torch.Tensor, widths: list[int]
    ) -> None:
        for handle in handles:
            handle.wait()
        whole = own.new_empty(self._slices, own.numel())
        distributed.all_gather(list(whole), own, group=self._local)
        for (_, gradient), rows in zip(batch, whole.split(widths, dim=1), strict=True):
            gradient.copy_(rows.reshape(-1)[: gradient.numel()].view_as(gradient))


def clear_feedback(worker: Worker, like: Mapping[str, torch.Tensor]) -> None:
    """Makes the calls of a round that follows an overflow under lossy compression.

    The step will be skipped, so what its finite chunks left over must not be sent later.
    """
    worker.make_round_exact()
    for name, each in like.items():
        worker.all_reduce(name, each.new_zeros(each.shape))
