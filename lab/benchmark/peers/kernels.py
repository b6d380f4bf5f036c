"""Prints, as JSON, the seconds that PyTorch's fused AdamW and its top-k take on one thread."""

import json
import timeit

import torch

COUNT = 16 << 20

if __name__ == "__main__":
    torch.set_num_threads(1)
    parameters = torch.rand(COUNT, requires_grad=True)
    parameters.grad = torch.rand_like(parameters)
    optimizer = torch.optim.AdamW([parameters], fused=True)
    optimizer.step()  # The first step allocates the moments.
    magnitudes = torch.randn(COUNT).abs()
    top_k = timeit.repeat(lambda: magnitudes.topk(COUNT // 100, sorted=False), number=1, repeat=5)
    adamw = timeit.repeat(optimizer.step, number=1, repeat=30)
    print(json.dumps({"PyTorch AdamW": adamw, "PyTorch top-k": top_k}))
