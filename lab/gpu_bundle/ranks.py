"""One of two ranks that use Banyan beside plain PyTorch. Rank 0 prints a row for each check.

ranks.py PART DEVICE

Both ranks use the first GPU. NCCL refuses that, so plain PyTorch's collectives are Gloo's.
"""

import gc
import json
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import banyan
import banyan.torch
from lab.gpu_bundle.steps import Row

BATCH = 32
WIDTH = 1024
STEPS = 8
# Banyan and DDP may differ only in how they round sums.
ROUNDING = 1e-3
# A wait that fails must be reported before the step is stopped.
TIMEOUT_S = 20

# A check returns its row's detail, or raises.
Check = Callable[[], str]
Checks = Iterator[tuple[str, Check]]
Wrap = Callable[[nn.Module, torch.optim.Optimizer], tuple[nn.Module, Any]]


class UnavailableError(Exception):
    """The check cannot run on this machine."""


class Training(NamedTuple):
    moved: torch.Tensor  # `moved` is each weight's change since the start.
    step_ms: float


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def on_gpu() -> bool:
    return torch.get_default_device().type == "cuda"


def require_graphs() -> None:
    if not on_gpu():
        raise UnavailableError("graphs need --device cuda")
    # An older graph that is collected during a capture would spoil that.
    gc.collect()


def churn() -> None:
    """Has the allocator give its free pages back, which expandable segments then map anew."""
    if on_gpu():
        torch.cuda.empty_cache()


def keep_stream_busy() -> None:
    """Delays the stream, so that a read which ignores its order finds a tensor's old values."""
    if on_gpu():
        square = torch.ones(8192, 8192)
        square @ square


def flatten(model: nn.Module) -> torch.Tensor:
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def train(wrap: Wrap, graphs: bool) -> Training:
    torch.manual_seed(0)
    # The odd width leaves later tensors unaligned within DDP's buckets.
    model: Any = nn.Sequential(
        nn.Linear(WIDTH, 2 * WIDTH + 1), nn.Tanh(), nn.Linear(2 * WIDTH + 1, WIDTH)
    )
    first = flatten(model)
    if graphs:
        require_graphs()
        model = torch.cuda.make_graphed_callables(model, (torch.randn(BATCH, WIDTH),))
    wrapped, optimizer = wrap(model, torch.optim.SGD(model.parameters(), lr=1, momentum=0.9))
    torch.manual_seed(1 + distributed.get_rank())
    times = []
    for _ in range(STEPS):
        inputs = torch.randn(BATCH, WIDTH)
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(wrapped(inputs), inputs + 1)
        loss.backward()
        optimizer.step()
        loss.item()
        times.append(time.perf_counter() - start)
        churn()
    moved = flatten(model) - first
    if isinstance(optimizer, banyan.torch.DistributedOptimizer):
        optimizer.close()
    return Training(moved, 1e3 * median(times[2:]))


def trains_as_ddp(wrap: Wrap, *, graphs: bool = False, within: float = ROUNDING) -> str:
    ours = train(wrap, graphs)
    plain = train(lambda model, optimizer: (DistributedDataParallel(model), optimizer), graphs)
    error = float((ours.moved - plain.moved).norm() / plain.moved.norm())
    detail = f"the weights' change is off by {error:.1e} of DDP's"
    require(error <= within, f"{detail}, and may be by {within:g}")
    return f"{detail}; {ours.step_ms:.1f} ms a step, and {plain.step_ms:.1f} on Gloo"


def hook() -> Checks:
    def wrap(model: nn.Module, optimizer: Any, compression: str = "none") -> tuple[nn.Module, Any]:
        wrapped = DistributedDataParallel(model)
        banyan.torch.register(
            wrapped, local_reduce=False, compression=compression, timeout=TIMEOUT_S
        )
        return wrapped, optimizer

    yield "DDP", partial(trains_as_ddp, wrap)
    yield "DDP with int8", partial(trains_as_ddp, partial(wrap, compression="int8"), within=0.05)
    yield "DDP with graphs", partial(trains_as_ddp, wrap, graphs=True)


def optimizer() -> Checks:
    def wrap(model: nn.Module, inner: Any, **options: Any) -> tuple[nn.Module, Any]:
        return model, banyan.torch.DistributedOptimizer(inner, model, timeout=TIMEOUT_S, **options)

    fast = partial(wrap, average_first=False, overlap=True)
    yield "The defaults", partial(trains_as_ddp, wrap)
    yield "The fast setting", partial(trains_as_ddp, fast)
    yield "The defaults with graphs", partial(trains_as_ddp, wrap, graphs=True)


def backend() -> Checks:
    def new_group() -> Any:
        if not hasattr(distributed, "BackendBase"):
            raise UnavailableError(f"PyTorch {torch.__version__} takes no backend in Python")
        return distributed.new_group(backend="banyan")

    def wrap(model: nn.Module, optimizer: Any) -> tuple[nn.Module, Any]:
        return DistributedDataParallel(model, process_group=new_group()), optimizer

    def collectives() -> str:
        group, rank = new_group(), distributed.get_rank()
        for count in (1, 1001, 1 << 22):
            keep_stream_busy()
            values = torch.arange(2.0 * count) % 251
            part, whole = torch.empty(count), torch.empty(2 * count)
            distributed.reduce_scatter_tensor(part, values * (rank + 1), group=group)
            work: Any = distributed.all_gather_into_tensor(whole, part, group, async_op=True)
            work.wait()
            require(torch.equal(whole, 3 * values), f"the sums of {2 * count} values are wrong")
            churn()
        return "exact"

    yield "A reduce-scatter, and an all-gather of its result", collectives
    yield "DDP", partial(trains_as_ddp, wrap)
    yield "DDP with graphs", partial(trains_as_ddp, wrap, graphs=True)


def captured(work: Callable[[], object]) -> Callable[[], None]:
    require_graphs()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def rounds() -> Checks:
    count = 1 << 24

    def all_reduce(meanwhile: Callable[[], None]) -> str:
        with banyan.join(timeout=TIMEOUT_S) as worker:
            worker.declare({"w": torch.zeros(count)})
            for number in range(4):
                keep_stream_busy()
                values = torch.arange(count) % 251 + float(number + 2 * worker.rank)
                worker.all_reduce("w", values)
                end = worker.end_round()
                try:
                    meanwhile()
                finally:
                    end.wait()
                mean = torch.arange(count) % 251 + float(number + 1)
                require(torch.equal(values, mean), f"round {number}'s mean is wrong")
                del values, mean
                churn()
        return "exact"

    def capture() -> None:
        counter = torch.zeros(1)

        def work() -> None:
            counter.add_(1)
            # Banyan's threads must call CUDA while the capture is open.
            time.sleep(0.2)

        captured(work)()
        require(counter.item() == 1, "the graph did not run once")

    yield "All-reduces of new memory behind a busy stream", partial(all_reduce, lambda: None)
    yield "A graph is captured during each of them", partial(all_reduce, capture)


def publishing() -> Checks:
    def weights(number: int) -> dict[str, torch.Tensor]:
        values = torch.arange(WIDTH * 4097).reshape(WIDTH, -1) % 101 + number
        return {"float32": values.float(), "bfloat16": values.bfloat16(), "turned": values.half().T}

    def send(feed: str, options: Any, graphs: bool) -> str:
        tensors = weights(0)

        def advance() -> None:
            for tensor in tensors.values():
                tensor.add_(1)

        step = captured(advance) if graphs else advance
        times = []
        step()
        with banyan.Publisher(feed, rank=0, workers=1, **options) as publisher:
            for number in range(1, 5):
                keep_stream_busy()
                start = time.perf_counter()
                publisher.publish(tensors, number)
                times.append(time.perf_counter() - start)
                # This step must not reach the version, which may not have been copied yet.
                step()
                churn()
                distributed.barrier()
        return f"exact; `publish` holds the trainer for {1e3 * median(times):.1f} ms"

    def receive(feed: str, options: Any) -> str:
        wrong = []
        with banyan.Subscriber(feed, **options) as subscriber:
            for number in range(1, 5):
                got = dict(subscriber.receive().tensors())
                for name, tensor in weights(number).items():
                    if not torch.equal(got[name], tensor.cpu()):
                        wrong.append(f"{name} of version {number}")
                distributed.barrier()
        require(not wrong, f"these differ: {', '.join(wrong)}")
        return "exact"

    def check(feed: str, *, graphs: bool) -> str:
        if graphs:
            require_graphs()
        if distributed.get_rank() == 1:
            sent: list[Any] = [None]
            distributed.broadcast_object_list(sent)
            return receive(feed, sent[0])
        with banyan.Scheduler("127.0.0.1:0") as scheduler:
            options = {**scheduler.options, "timeout": TIMEOUT_S}
            distributed.broadcast_object_list([options])
            return send(feed, options, graphs)

    yield "Versions that training overwrites at once", partial(check, "eager", graphs=False)
    yield "The same, where a graph overwrites them", partial(check, "graphs", graphs=True)


def attempt(what: str, check: Check) -> Row:
    try:
        return Row(what, "passed", check())
    except UnavailableError as reason:
        return Row(what, "skipped", str(reason))
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        return Row(what, "FAILED", " ".join(f"{type(error).__name__}: {error}".split())[:200])


def main(part: str, device: str) -> None:
    torch.set_default_device(device)
    distributed.init_process_group("gloo", timeout=timedelta(seconds=TIMEOUT_S))
    # After a failure the ranks may be out of step in the default group, and never in this one.
    reports: Any = distributed.new_group()
    parts = {each.__name__: each for each in (rounds, hook, optimizer, backend, publishing)}
    for what, check in parts[part]():
        rows: list[Any] = [None, None]
        row = attempt(what, check)
        with torch.device("cpu"):
            distributed.all_gather_object(rows, row, reports)
        if distributed.get_rank() == 0:
            worst = max(rows, key=lambda each: each.outcome == "FAILED")
            print(f"\nrow: {json.dumps(worst)}", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
