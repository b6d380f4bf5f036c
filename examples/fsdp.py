"""FSDP2 on Banyan's backend. Run it with `torchrun --nproc-per-node 4 examples/fsdp.py`."""

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard

distributed.init_process_group("banyan")  # This is the only line that is Banyan's.
device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", distributed.get_node_local_rank())
    torch.cuda.set_device(device)

torch.manual_seed(0)
layers = [torch.nn.Linear(1, 256), torch.nn.Linear(256, 256), torch.nn.Linear(256, 1)]
model = torch.nn.Sequential(*layers).to(device)
for module in (*layers, model):
    fully_shard(module)
optimizer = torch.optim.SGD(model.parameters(), lr=0.003)

torch.manual_seed(distributed.get_rank())
for _ in range(100):
    x = torch.randn(32, 1, device=device)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x - 1).backward()
    optimizer.step()

with torch.no_grad():
    at_zero, at_one = model(torch.tensor([[0.0], [1.0]], device=device)).flatten().tolist()
if distributed.get_rank() == 0:
    print(f"y = {at_one - at_zero:.2f} x {at_zero:+.2f}")
distributed.destroy_process_group()
