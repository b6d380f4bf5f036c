"""One rank of all-reduces of growing sizes, with Banyan and with Gloo in turn.

Prints a line of JSON with the median seconds of each system at each size.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import distributed

import banyan

BATCHES = 3


def seconds_for(reduce: Callable[[], object], size: int) -> list[float]:
    times = []
    distributed.barrier()
    for _ in range(max(3, min(200, (32 << 20) // size))):
        start = time.perf_counter()
        reduce()
        times.append(time.perf_counter() - start)
    return times


def compare(worker: banyan.Worker, size: int, values: torch.Tensor) -> dict[str, float]:
    def with_banyan() -> None:
        worker.all_reduce(str(size), values)
        worker.end_round().wait()

    def with_gloo() -> None:
        distributed.all_reduce(values)

    ranks = worker.workers
    times: dict[str, list[float]] = {}
    for name, reduce, due in (("banyan", with_banyan, 1), ("gloo", with_gloo, ranks)) * BATCHES:
        values.fill_(worker.rank)
        reduce()
        if not torch.all(values == due * (ranks - 1) / 2):
            raise ValueError(f"{name} gave a wrong result for {size} bytes")
        values.zero_()
        times.setdefault(f"{name} {size}", []).extend(seconds_for(reduce, size))
    return {name: statistics.median(each) for name, each in times.items()}


def main(sizes: list[int]) -> None:
    distributed.init_process_group("gloo")
    tensors = {size: torch.zeros(size // 4) for size in sizes}
    medians: dict[str, float] = {}
    with banyan.join(transport="tcp") as worker:
        worker.declare(
            {str(size): banyan.Tensor(each, initial=False) for size, each in tensors.items()}
        )
        for size, values in tensors.items():
            medians |= compare(worker, size, values)
    if distributed.get_rank() == 0:
        print(json.dumps(medians))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]])
