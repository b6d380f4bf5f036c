"""One rank that trains ResNet-18 in several ways, one after the other.

Its peer is DDP on NCCL where there are GPUs, and on Gloo otherwise. On any cluster:

    torchrun ... -m lab.benchmark.peers.resnet ddp hook optimizer optimizer:fast hook:bf16 ddp:fp16
"""

import argparse
import gzip
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import banyan.torch

PARAMETERS = 11_689_512
# DDP makes its buckets in the second step, and PowerSGD starts in the third.
WARM_UP = 2

Trainer = tuple[nn.Module, torch.optim.Optimizer, Callable[[], object]]


def convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.path = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1)
        )
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.path(values) + self.shortcut(values))


def resnet18() -> nn.Sequential:
    """The architecture is from He et al., 2015."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    model = nn.Sequential(
        *(convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *map(Block, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)),
    )
    assert sum(each.numel() for each in model.parameters()) == PARAMETERS
    return model


def read_data(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the first images of Fashion-MNIST and their labels, or else noise."""
    if "FASHION_MNIST" not in os.environ:
        return torch.rand(count, 3, 28, 28), torch.randint(10, (count,))

    def read(name: str, header: int, size: int) -> torch.Tensor:
        path = next(Path(os.environ["FASHION_MNIST"]).glob(f"train-{name}*"))
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return torch.tensor(np.frombuffer(file.read(header + size), np.uint8, offset=header))

    images = read("images", 16, 784 * count).view(count, 1, 28, 28) / 255
    return images.expand(-1, 3, -1, -1), read("labels", 8, count).long()


@contextmanager
def trainer(way: str, device: torch.device) -> Iterator[Trainer]:
    """Yields the model, its optimizer, and a function that waits for the end of a step."""
    kind, _, variant = way.partition(":")
    torch.manual_seed(0)
    model = resnet18().to(device)
    sgd = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
    if kind == "alone":
        yield model, sgd, lambda: None
    elif kind == "optimizer":
        fast = variant == "fast"
        with banyan.torch.DistributedOptimizer(
            sgd, model, average_first=not fast, overlap=fast, job=way
        ) as ours:
            yield model, ours, ours.synchronize
    else:
        # On Gloo, PowerSGD's buckets would start their collectives in different orders.
        cap = 100 if variant == "powersgd" else None
        wrapped = DistributedDataParallel(model, init_sync=False, bucket_cap_mb=cap)
        hook = None
        if kind == "hook":
            hook = banyan.torch.register(wrapped, compression=variant or "none", job=way)
        elif variant == "fp16":
            wrapped.register_comm_hook(None, default_hooks.fp16_compress_hook)
        elif variant == "powersgd":
            state = powerSGD_hook.PowerSGDState(None, 4, start_powerSGD_iter=WARM_UP)
            wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        yield wrapped, sgd, lambda: None
        if hook is not None:
            hook.close()


def train(way: str, device: torch.device, steps: int, batch: int) -> None:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    images, labels = (each.to(device) for each in read_data((WARM_UP + steps) * ranks * batch))
    with trainer(way, device) as (model, optimizer, settle):
        for step in range(WARM_UP + steps):
            own = slice((step * ranks + rank) * batch, (step * ranks + rank + 1) * batch)
            distributed.barrier()
            start_s = time.time()
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[own]), labels[own])
            loss.backward()
            optimizer.step()
            settle()
            value = loss.item()  # On a GPU, this waits for the step.
            report = {"op": way, "round": step - WARM_UP + 1, "rank": rank, "loss": value}
            times = {"start_s": start_s, "end_s": time.time(), "verified": bool(np.isfinite(value))}
            # The line goes in one write, because all ranks share standard output.
            os.write(1, (json.dumps(report | times) + "\n").encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "ways",
        nargs="+",
        help="alone, ddp[:fp16|:powersgd], hook[:COMPRESSION] or optimizer[:fast]",
    )
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=32, help="at each rank")
    arguments = parser.parse_args()
    place = torch.device("cpu")
    if torch.cuda.is_available():
        place = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(place)
    distributed.init_process_group("nccl" if place.type == "cuda" else "gloo")
    for each in arguments.ways:
        train(each, place, arguments.steps, arguments.batch)
    distributed.destroy_process_group()
