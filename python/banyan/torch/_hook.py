"""Banyan as DistributedDataParallel's communication hook."""

from collections import Counter
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import distributed
from torch._C._distributed_c10d import GradBucket
from torch.nn.parallel import DistributedDataParallel

from banyan._errors import InvalidArgumentError, refusal
from banyan._keywords import Options
from banyan._launch import find_cluster
from banyan._options import Settings
from banyan._place import find_place
from banyan.torch._averager import Averager
from banyan.torch._embedding import embeddings_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

# This tensor is 1 at a rank that has a batch, and 0 at one that only follows under `join()`.
_ACTIVE = "banyan.active"


class Hook:
    """`register` returns this handle. The rank leaves Banyan's job on `close`, or at exit."""

    def __init__(
        self, model: DistributedDataParallel, settings: Settings, local_reduce: bool | None
    ) -> None:
        parameters = _parameters(model)
        self._model = model
        self._names = {id(parameter): name for name, parameter in parameters.items()}
        self._active = torch.ones(1, device=model.device)
        self._waiting: list[tuple[torch.futures.Future[torch.Tensor], torch.Tensor]] = []

        group = model.process_group
        rank = group.rank()
        cluster = find_cluster(settings, find_place(settings, group), stateless=True)
        settings = cluster.settings
        if settings.elastic:
            option = settings.relaxation or "min_workers"
            raise InvalidArgumentError(
                f"{option} cannot go with DDP, which needs all its ranks in every step; "
                "use DistributedOptimizer"
            )
        hosts = _hosts(model, settings.node, local_reduce)
        local: Any = None
        if hosts is not None:
            local = distributed.new_subgroups_by_enumeration(hosts)[0]
            host = next(index for index, each in enumerate(hosts) if rank in each)
            place = hosts[host].index(rank)
            workers = group.size()
            settings |= {
                "rank": place * len(hosts) + host,
                "workers": workers,
                "min_workers": workers,
                "groups": local.size(),
            }
        self._averager = Averager(settings, cluster, {**parameters, _ACTIVE: self._active}, local)

    def close(self) -> None:
        self._averager.worker.close()

    def _move_to(self, model: DistributedDataParallel) -> bool:
        """Serves a new DDP around the same parameters. Returns false where it has others."""
        names = {id(parameter): name for name, parameter in _parameters(model).items()}
        if names != self._names or model.process_group is not self._model.process_group:
            return False
        self._model = model
        model.register_comm_hook(self, _reduce)
        return True

    def _reduce(self, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
        buffer = bucket.buffer()
        names = [self._names[id(parameter)] for parameter in bucket.parameters()]
        self._averager.start(list(zip(names, bucket.gradients(), strict=True)))
        future: torch.futures.Future[torch.Tensor] = torch.futures.Future(
            devices=[buffer.device] if buffer.is_cuda else None
        )
        self._waiting.append((future, buffer))
        # Buckets come in order, so nothing is left to compute while the last one waits.
        if bucket.is_last():
            self._finish()
        return future

    def _finish(self) -> None:
        waiting, self._waiting = self._waiting, []
        counts_active = not getattr(self._model, "_divide_by_initial_world_size", True)
        if counts_active:
            self._active.fill_(torch._C._current_graph_task_id() != -1)
            self._averager.start([(_ACTIVE, self._active)])
        self._averager.finish()
        for future, buffer in waiting:
            future.set_result(buffer.div_(self._active) if counts_active else buffer)


def register(
    model: DistributedDataParallel,
    *,
    local_reduce: bool | None = None,
    **options: "Unpack[Options]",
) -> Hook:
    """Registers a DDP hook by which Banyan averages gradients. All ranks call it before training.

    `local_reduce` sums within each host first. By default that happens where all hosts have the
    same number of ranks, above one, unless they are CPUs of a single host.
    """
    if not isinstance(model, DistributedDataParallel):
        raise InvalidArgumentError(
            f"it takes a DistributedDataParallel, not {type(model).__name__}; "
            "where a framework adds DDP later, use banyan.torch.attach"
        )
    if getattr(model, "skip_all_reduce_unused_params", False):
        raise InvalidArgumentError("skip_all_reduce_unused_params is not supported")
    hook = Hook(model, Settings.of(options), local_reduce)
    model.register_comm_hook(hook, _reduce)
    return hook


# DDP checks these annotations and the name `bucket`.
def _reduce(hook: Hook, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    return hook._reduce(bucket)


def _parameters(model: DistributedDataParallel) -> dict[str, torch.Tensor]:
    for name in embeddings_of(model.module):
        raise InvalidArgumentError(f"table {name!r} needs a DistributedOptimizer, and not the hook")
    for name, module in model.module.named_modules():
        sparse = isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and module.sparse
        if sparse and module.weight.requires_grad:
            raise refusal(f"{name}.weight".lstrip("."), "sparse gradients are not supported")
    return {
        name: parameter
        for name, parameter in model.module.named_parameters()
        if parameter.requires_grad and name not in model.parameters_to_ignore
    }


def _hosts(
    model: DistributedDataParallel, node: str, wanted: bool | None
) -> list[list[int]] | None:
    """Returns each host's ranks if they should reduce among themselves first, or else None."""
    if wanted is False:
        return None
    group = model.process_group
    nodes: list[str] = [node] * group.size()
    # NCCL gathers objects on the current device, which the program may not have set.
    with torch.cuda.device(model.device) if model.device_type == "cuda" else nullcontext():
        distributed.all_gather_object(nodes, node, group=group)
    counts = Counter(nodes)
    whole = group.size() == distributed.get_world_size()
    if not whole or len(set(counts.values())) > 1:
        if wanted:
            raise InvalidArgumentError(
                "local_reduce needs the default process group, and as many ranks on every host"
            )
        return None
    # Among one host's CPUs, Banyan's shared memory is faster than Gloo.
    if len(counts) == len(nodes) or (
        not wanted and len(counts) == 1 and model.device_type == "cpu"
    ):
        return None
    return [[rank for rank, each in enumerate(nodes) if each == host] for host in counts]
