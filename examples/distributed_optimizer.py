"""Runs SGD on Banyan's parameter servers. After a restart, training goes on from their last step.

torchrun --nproc-per-node 4 --max-restarts 3 examples/distributed_optimizer.py
"""

import torch
from torch import nn

import banyan.torch

model = nn.Linear(64, 16)
sgd = torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)

with banyan.torch.DistributedOptimizer(sgd, model, resume=True) as optimizer:
    while optimizer.steps < 100:
        torch.manual_seed(optimizer.steps * optimizer.workers + optimizer.rank)
        inputs = torch.randn(32, 64)
        loss = nn.functional.mse_loss(model(inputs), 3 * inputs[:, :16] - 1)
        loss.backward()
        optimizer.step()

    if optimizer.rank == 0:
        print(f"y = {model.weight[0, 0]:.2f} x {model.bias[0]:+.2f}")
