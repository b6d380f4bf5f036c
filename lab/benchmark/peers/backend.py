"""One rank of torch.distributed, with each backend in turn. Arguments: BYTES BACKENDS OP=ROUNDS...

Its rounds are timed and checked as those of collectives.py are, under the name "BACKEND OP".
"""

import sys
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, distributed
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import banyan.torch  # noqa: F401
from lab.benchmark.peers.collectives import report_round
from lab.benchmark.rounds import GROUPS, SMALL_CALLS

LAYERS = 4

# Preparing a round gives a function to time, and another that checks the result.
Round = tuple[Callable[[], object], Callable[[], bool]]


class Rounds:
    """Each public method is an operation."""

    def __init__(self, backend: str, size: int) -> None:
        self._backend, self._elements = backend, size // 4
        self._group: Any = distributed.new_group(backend=backend)
        self._rank, self._ranks = distributed.get_rank(), distributed.get_world_size()
        self._models: tuple[torch.nn.Module, torch.nn.Module] | None = None

    def _noise(self, number: int) -> Tensor:
        return torch.rand(self._elements, generator=torch.Generator().manual_seed(number))

    def allgather(self, number: int, *, waits: bool = True) -> Round:
        due = self._noise(number)
        part, whole = due.chunk(self._ranks)[self._rank].clone(), torch.zeros_like(due)
        call = partial(distributed.all_gather_single, whole, part, self._group, not waits)
        return call, lambda: torch.equal(whole, due)

    def reducescatter(self, number: int, *, waits: bool = True) -> Round:
        common = self._noise(number)
        due = self._ranks * common.chunk(self._ranks)[self._rank] + sum(range(self._ranks))
        part, whole = torch.zeros_like(due), common + self._rank
        scatter = partial(distributed.reduce_scatter_single, group=self._group, async_op=not waits)
        return partial(scatter, part, whole), lambda: torch.allclose(part, due)

    def both(self, number: int) -> Round:
        gather, is_gathered = self.allgather(number, waits=False)
        scatter, is_scattered = self.reducescatter(number, waits=False)

        def call() -> None:
            for work in (gather(), scatter()):
                assert isinstance(work, distributed.Work)
                work.wait()

        return call, lambda: is_gathered() and is_scattered()

    def allreduce(self, number: int) -> Round:
        common = self._noise(number)
        values, due = common + self._rank, self._ranks * common + sum(range(self._ranks))
        call = partial(distributed.all_reduce, values, group=self._group)
        return call, lambda: torch.allclose(values, due)

    def fsdp(self, number: int) -> Round:
        """The layers hold all the bytes together.

        A plain model checks the step, since a pass without gradients would have FSDP2 prefetch a
        layer too many in the next one.
        """
        width = int((self._elements / LAYERS) ** 0.5)
        if self._models is None:
            torch.manual_seed(0)
            layers = [torch.nn.Linear(width, width, bias=False) for _ in range(LAYERS)]
            model = torch.nn.Sequential(*layers)
            self._models = model, deepcopy(model)
            for module in (*layers, model):
                fully_shard(module, mesh=DeviceMesh.from_group(self._group, "cpu"))
        (sharded, plain), inputs = self._models, torch.randn(8, width)

        def stepper(model: torch.nn.Module) -> Callable[[], None]:
            optimizer = torch.optim.SGD(model.parameters(), 1.0)

            def step() -> None:
                optimizer.zero_grad()
                model(inputs).square().mean().backward()
                optimizer.step()

            return step

        def check() -> bool:
            stepper(plain)()
            return all(
                torch.allclose(
                    cast(DTensor, own).to_local(), due.chunk(self._ranks)[self._rank], atol=1e-7
                )
                for own, due in zip(sharded.parameters(), plain.parameters(), strict=True)
            )

        return stepper(sharded), check

    def small(self, number: int) -> Round:
        ones = [torch.ones(1) for _ in range(SMALL_CALLS)]
        return (
            lambda: [distributed.all_reduce(each, group=self._group) for each in ones],
            lambda: all(each == self._ranks for each in ones),
        )

    def groups(self, number: int) -> Round:
        """Each group is used once, since a backend may put its work off until then."""
        ones = [torch.ones(1) for _ in range(GROUPS)]
        made: list[Any] = []

        def make() -> None:
            for each in ones:
                made.append(distributed.new_group(backend=self._backend))
                distributed.all_reduce(each, group=made[-1])

        def check() -> bool:
            for group in made:
                distributed.destroy_process_group(group)
            return all(each == self._ranks for each in ones)

        return make, check


def main(size: int, backends: list[str], requests: list[str]) -> None:
    distributed.init_process_group("banyan")
    for backend in backends:
        rounds = Rounds(backend, size)
        for request in requests:
            op, _, count = request.partition("=")
            for number in range(int(count)):
                call, check = getattr(rounds, op)(number)
                distributed.barrier()
                start_s = time.time()
                call()
                end_s = time.time()
                distributed.barrier()
                report_round(
                    f"{backend} {op}", number, distributed.get_rank(), check(), start_s, end_s
                )
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(int(sys.argv[1]), sys.argv[2].split(","), sys.argv[3:])
