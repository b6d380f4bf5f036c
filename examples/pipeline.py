"""A pipeline that `banyan partition` has planned. Each stage's replicas are a Banyan job.

python examples/pipeline.py --profile profile.json
banyan partition --profile profile.json --topology examples/spine-leaf.yaml \\
    --hosts 'gpu[0-3]' --replicas 2 --batch 64 --json > plan.json
torchrun --nproc-per-node 4 examples/pipeline.py --plan plan.json
python examples/pipeline.py --batch 64    # One process, with the same losses.
"""

import argparse
import ctypes
import itertools
import json
import os
import pkgutil
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn
from torch.distributed import pipelining

import banyan.torch

Batches = Callable[[int], tuple[torch.Tensor, torch.Tensor]]
DEVICE = torch.device("cpu")
if torch.cuda.is_available():
    DEVICE = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    torch.cuda.set_device(DEVICE)


def perceptron() -> tuple[nn.Sequential, Batches]:
    """Returns the layers, and a function that makes a batch of inputs and their classes."""
    widths = (16, 512, 512, 512, 64, 64, 64, 64)
    layers = [
        nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.GELU())
        for inputs, outputs in itertools.pairwise(widths)
    ]

    def batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = torch.randn(size, 16)
        return inputs, inputs[:, :4].argmax(1)

    return nn.Sequential(*layers, nn.Linear(64, 4)), batch


def batches(make: Batches, size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yields the same batches at every rank, whatever random numbers its layers have drawn."""
    for seed in itertools.count(1):
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            inputs, classes = make(size)
        yield inputs.to(DEVICE), classes.to(DEVICE)


def loss_of(scores: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(scores.flatten(0, -2), classes.flatten())


class Layers(nn.Sequential):
    """A run of layers, which may return tuples, work in place, and return views."""

    def forward(self, *values: torch.Tensor) -> Any:
        result: Any = tuple(each.clone() for each in values)
        for layer in self:
            result = layer(*result) if isinstance(result, tuple | list) else layer(result)
        if isinstance(result, torch.Tensor):
            return result.contiguous()
        return tuple(each.contiguous() for each in result)


class OverlappedStage(pipelining.PipelineStage):
    """This stage transfers while it computes, as the plan assumes.

    Gloo moves a tensor only once its receiver has asked, and PyTorch's schedules ask only when they
    have nothing left to compute. So this asks one micro-batch ahead, and waits one behind to send.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._pending: dict[tuple[str, int], list[Any]] = {}

    def get_fwd_recv_ops(self, fwd_chunk_id: int) -> list[distributed.P2POp]:
        return self._receive("activation", fwd_chunk_id, super().get_fwd_recv_ops)

    def get_bwd_recv_ops(self, bwd_chunk_id: int) -> list[distributed.P2POp]:
        return self._receive("gradient", bwd_chunk_id, super().get_bwd_recv_ops)

    def get_fwd_send_ops(self, fwd_chunk_id: int) -> list[distributed.P2POp]:
        self._start(("on", fwd_chunk_id), super().get_fwd_send_ops(fwd_chunk_id))
        self._wait(("on", fwd_chunk_id - 1))
        return []

    def get_bwd_send_ops(self, bwd_chunk_id: int) -> list[distributed.P2POp]:
        self._start(("back", bwd_chunk_id), super().get_bwd_send_ops(bwd_chunk_id))
        self._wait(("back", bwd_chunk_id - 1))
        return []

    def forward_one_chunk(self, fwd_chunk_id: int, *arguments: Any, **keywords: Any) -> Any:
        self._wait(("activation", fwd_chunk_id))
        return super().forward_one_chunk(fwd_chunk_id, *arguments, **keywords)

    def backward_one_chunk(self, bwd_chunk_id: int, *arguments: Any, **keywords: Any) -> Any:
        self._wait(("gradient", bwd_chunk_id))
        return super().backward_one_chunk(bwd_chunk_id, *arguments, **keywords)

    def finish_step(self) -> None:
        for key in list(self._pending):
            self._wait(key)

    def _receive(
        self, kind: str, chunk: int, operations: Callable[[int], list[distributed.P2POp]]
    ) -> list[distributed.P2POp]:
        for each in (0, 1) if chunk == 0 else (chunk + 1,):
            if each in self.args_recv_info:
                self._start((kind, each), operations(each))
        return []

    def _start(self, key: tuple[str, int], operations: list[distributed.P2POp]) -> None:
        self._pending[key] = distributed.batch_isend_irecv(operations) if operations else []

    def _wait(self, key: tuple[str, int]) -> None:
        for work in self._pending.pop(key, []):
            work.wait()


def ranks_of(plan: Any) -> list[list[int]]:
    """Lists ranks by stage and replica: in their hosts' places, or on other hosts in order."""
    planned = [host for stage in plan["stages"] for host in stage["hosts"]]
    hosts: list[Any] = [None] * distributed.get_world_size()
    if len(hosts) != len(planned):
        raise SystemExit(f"the plan is for {len(planned)} ranks, and there are {len(hosts)}")
    distributed.all_gather_object(hosts, os.environ.get("BANYAN_NODE", socket.gethostname()))
    hosts, planned = (
        [name.lower().partition(".")[0] for name in each] for each in (hosts, planned)
    )
    if sorted(hosts) != sorted(planned):
        hosts = list(planned)
    free = {host: [rank for rank, each in enumerate(hosts) if each == host] for host in hosts}
    ranks = iter([free[host].pop(0) for host in planned])
    return [[next(ranks) for _ in stage["hosts"]] for stage in plan["stages"]]


def shapes_after(layers: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """Returns the layers' outputs, with no values. PyTorch's own way to find them upsets DDP."""
    state = {name: each.to("meta") for name, each in layers.state_dict(keep_vars=True).items()}
    state |= {name: each.to("meta") for name, each in layers.named_buffers()}
    outputs = torch.func.functional_call(layers, state, inputs, tie_weights=False)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def train_pipeline(model: Layers, make: Batches, plan: Any) -> Iterator[float]:
    """Yields each step's loss."""
    if plan["stages"][-1]["last_layer"] != len(model) - 1:
        raise SystemExit(f"the plan is not for this model of {len(model)} layers")
    rank = distributed.get_rank()
    stages = ranks_of(plan)
    index = next(at for at, ranks in enumerate(stages) if rank in ranks)
    replica = stages[index].index(rank)
    # Every rank makes every group. Ranks are numbered in the order of the stages.
    lines: list[Any] = [
        distributed.new_group(list(line), sort_ranks=False) for line in zip(*stages, strict=True)
    ]
    copies = [distributed.new_group(ranks) for ranks in stages]

    own = plan["stages"][index]
    layers: nn.Module = model[own["first_layer"] : own["last_layer"] + 1].to(DEVICE)
    sample = shapes_after(model[: own["first_layer"]], (make(plan["micro_batch"])[0].to("meta"),))
    shapes: dict[str, Any] = {"input_args": sample, "output_args": shapes_after(layers, sample)}
    parameters = [each for each in layers.parameters() if each.requires_grad]
    if len(lines) > 1 and parameters:
        layers = nn.parallel.DistributedDataParallel(layers, process_group=copies[index])
        banyan.torch.register(layers, job=f"stage{index}")
    # On NCCL, a receive that is posted ahead would hold up the sends behind it.
    kind = OverlappedStage if DEVICE.type == "cpu" else pipelining.PipelineStage
    stage = kind(layers, index, len(stages), DEVICE, group=lines[replica], **shapes)
    order = pipelining.ScheduleGPipe if plan["schedule"] == "gpipe" else pipelining.Schedule1F1B
    schedule = order(stage, plan["micro_batches"], loss_fn=loss_of)
    optimizer = torch.optim.SGD([{"params": parameters}], lr=0.02)

    for batch in batches(make, plan["batch"]):
        inputs, classes = (each.chunk(len(lines))[replica] for each in batch)
        losses: list[torch.Tensor] = []
        optimizer.zero_grad()
        schedule.step(
            *([inputs] if stage.is_first else []),
            target=classes if stage.is_last else None,
            losses=losses,
            return_outputs=False,
        )
        optimizer.step()
        if isinstance(stage, OverlappedStage):
            stage.finish_step()
        total = sum((each.detach() for each in losses), torch.zeros((), device=DEVICE))
        distributed.all_reduce(total)
        yield total.item() / plan["micro_batches"] / len(lines)


def train_alone(model: Layers, make: Batches, size: int) -> Iterator[float]:
    optimizer = torch.optim.SGD(model.to(DEVICE).parameters(), lr=0.02)
    for inputs, classes in batches(make, size):
        optimizer.zero_grad()
        loss = loss_of(model(inputs), classes)
        torch.autograd.backward(loss)
        optimizer.step()
        yield loss.item()


def keep_freed_memory() -> None:
    """Keeps memory as PyTorch does on a GPU, or large tensors are paged in again and again."""
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--profile", type=Path, metavar="FILE", help="write the layers' profile")
    mode.add_argument("--plan", type=Path, metavar="FILE", help="train as one rank of this plan")
    mode.add_argument("--batch", type=int, metavar="N", help="train in one process")
    parser.add_argument("--model", metavar="MODULE:FUNCTION", help="one like perceptron()")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()

    keep_freed_memory()
    torch.manual_seed(0)
    layers, make = (pkgutil.resolve_name(arguments.model) if arguments.model else perceptron)()
    if arguments.profile:
        inputs, classes = next(batches(make, max(arguments.sizes)))
        banyan.torch.profile_layers(
            layers,
            inputs,
            arguments.profile,
            micro_batches=arguments.sizes,
            loss=lambda scores: loss_of(scores, classes[: len(scores)]),
            device=DEVICE,
        )
        return
    model = Layers(*layers)
    if arguments.plan:
        distributed.init_process_group("nccl" if DEVICE.type == "cuda" else "gloo")
        losses = train_pipeline(model, make, json.loads(arguments.plan.read_bytes()))
    else:
        losses = train_alone(model, make, arguments.batch)
    for step in range(arguments.steps):
        start = time.monotonic()
        loss = next(losses)
        if not arguments.plan or distributed.get_rank() == 0:
            print(f"step {step}  loss {loss:.6f}  {time.monotonic() - start:.4f} s", flush=True)
    if arguments.plan:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
