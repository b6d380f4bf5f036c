"""DistributedDataParallel, with Banyan averaging the gradients.

torchrun --nproc-per-node 4 examples/ddp_hook.py
"""

import os

import torch
from torch import distributed, nn

import banyan.torch

if torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.set_default_device("cuda")
distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
torch.manual_seed(distributed.get_rank())
model = nn.parallel.DistributedDataParallel(nn.Linear(64, 16))
banyan.torch.register(model, compression="bf16")
optimizer = torch.optim.SGD(model.parameters(), lr=2)

for _ in range(100):
    inputs = torch.randn(32, 64)
    loss = nn.functional.mse_loss(model(inputs), 3 * inputs[:, :16] - 1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

if distributed.get_rank() == 0:
    print(f"y = {model.module.weight[0, 0]:.2f} x {model.module.bias[0]:+.2f}")
distributed.destroy_process_group()
