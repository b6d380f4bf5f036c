"""One rank of PyTorch's Gloo."""

import torch
from torch import distributed

from lab.benchmark.peers.collectives import Group, run_rounds

if __name__ == "__main__":
    distributed.init_process_group("gloo")
    run_rounds(
        Group(
            rank=distributed.get_rank(),
            ranks=distributed.get_world_size(),
            barrier=distributed.barrier,
            broadcast=lambda values: distributed.broadcast(torch.from_numpy(values), src=0),
            allreduce=lambda values: distributed.all_reduce(torch.from_numpy(values)),
        )
    )
    distributed.destroy_process_group()
