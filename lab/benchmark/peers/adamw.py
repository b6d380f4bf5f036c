"""Prints the seconds that steps of PyTorch's fused AdamW take on one thread, as a JSON list."""

import json
import timeit

import torch

if __name__ == "__main__":
    torch.set_num_threads(1)
    parameters = torch.rand(16 << 20, requires_grad=True)
    parameters.grad = torch.rand_like(parameters)
    optimizer = torch.optim.AdamW([parameters], fused=True)
    optimizer.step()  # The first one allocates the moments.
    print(json.dumps(timeit.repeat(optimizer.step, number=1, repeat=30)))
