"""Local steps under the program's own optimizer, with an outer one on the shards."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from banyan._declaration import Optimizer, Sgd, Tensor
from banyan._errors import InvalidArgumentError
from banyan._options import Options, Settings
from banyan._worker import Worker
from banyan.torch._declaration import cluster_of, saved_buffers

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class LocalSteps:
    """Merges the ranks' models after every so many steps of `optimizer`, and gives all the result.

    The default `outer` is DiLoCo's. `Sgd(1)` is federated averaging, in which a rank weighs as much
    as its `samples`. Floating-point buffers are averaged in either case.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        every: int,
        *,
        outer: Optimizer = Sgd(0.7, momentum=0.9, nesterov=True),  # noqa: B008
        samples: float = 1,
        **options: Unpack[Options],
    ) -> None:
        if every < 1:
            raise InvalidArgumentError(f"it merges after every 1 or more steps, not {every}")
        self.samples = samples
        self._model, self._every, self._steps = model, every, 0
        self._buffers = [
            name for name in saved_buffers(model) if model.get_buffer(name).is_floating_point()
        ]
        self._stepped = [name for name, each in model.named_parameters() if each.requires_grad]
        tensors = {
            name: Tensor(each.data, local=each.requires_grad, exact=not each.requires_grad)
            for name, each in model.named_parameters()
        }
        for name in self._buffers:
            tensors[name] = Tensor(model.get_buffer(name).data, group=1, exact=True, local=True)
        cluster = cluster_of(Settings.of(options))
        self._worker = Worker(cluster.settings, cluster)
        try:
            self._worker.declare(tensors, [outer, Sgd(1)])
        except BaseException:
            self._worker._abort()
            raise
        self._hook = optimizer.register_step_post_hook(self._on_step)

    @property
    def rounds(self) -> int:
        """How many merges the job has had, also before a restart."""
        return self._worker.round

    @property
    def rank(self) -> int:
        return self._worker.rank

    @property
    def workers(self) -> int:
        return self._worker.workers

    def merge(self, *, all_ranks: bool = False) -> None:
        """Merges now. Without a quorum or a deadline, every rank must do so equally often.

        With `all_ranks`, every rank calls it and gets the same, exact values. End training so.
        """
        self._steps = 0
        if all_ranks:
            self._worker.make_round_exact()
        self._worker.set_samples(self.samples)
        for name in self._stepped:
            self._worker.merge(name, self._model.get_parameter(name).data)
        for name in self._buffers:
            self._worker.merge(name, self._model.get_buffer(name).data)
        self._worker.end_round().wait()

    def close(self) -> None:
        """Leaves the job. Steps since the last merge stay this rank's own."""
        self._hook.remove()
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._hook.remove()
        self._worker.__exit__(kind, error, traceback)

    def _on_step(self, *_: object) -> None:
        self._steps += 1
        if self._steps >= self._every:
            self.merge()
