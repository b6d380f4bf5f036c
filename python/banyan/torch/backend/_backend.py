"""Backend runs one process group's collectives on Banyan."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import chain
from threading import Lock
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed import BackendBase  # type: ignore[attr-defined]

from banyan._errors import BanyanError, InvalidArgumentError
from banyan._exit import at_exit
from banyan._options import Settings
from banyan.torch.backend import NAME
from banyan.torch.backend._calls import Calls
from banyan.torch.backend._delegates import Delegates
from banyan.torch.backend._work import Backlog, Work, Works
from banyan.torch.backend._world import World

_CPU = torch.device("cpu")

_open: dict[Backend, None] = {}  # The backends are in the order of their creation.


def _close(backend: Backend, failed: bool) -> bool:
    try:
        backend.abort() if failed else backend.shutdown()
    except BanyanError as error:
        print(f"banyan: error: {error}", file=sys.stderr)
        return False
    return True


def _close_all(failed: bool) -> bool:
    outcomes = [_close(backend, failed) for backend in reversed(list(_open))]
    return all(outcomes)


at_exit(_close_all)
os.register_at_fork(after_in_child=_open.clear)


def _is_one_dense(tensors: Sequence[Tensor]) -> bool:
    return len(tensors) == 1 and tensors[0].layout == torch.strided


class Backend(BackendBase):
    """PyTorch calls these methods by their names, with lists that mostly hold one tensor."""

    def __init__(self, where: Any, settings: Settings) -> None:
        super().__init__(where.group_rank, where.group_size)
        self._rank, self._size = where.group_rank, where.group_size
        ranks = list(where.global_ranks_in_group) or list(range(self._size))
        self._options = BackendBase.Options(NAME, where.timeout)
        self._options.global_ranks_in_group = ranks
        seconds = where.timeout.total_seconds()
        self._world = World.around(
            self, where.store, ranks, self._rank, settings | {"timeout": seconds}
        )
        try:
            self._group = self._world.make_group(ranks, seconds, settings.text("compression"))
        except BanyanError:
            self._world.release(self)
            raise
        places = self._world.places_of(ranks)
        self._delegates = Delegates(where, self._world.mesh, places, self._options)
        self._lock = Lock()
        self._backlog = Backlog()
        self._coalesced: list[distributed.Work] | None = None
        self._sequence = 0
        _open[self] = None

    def _run(
        self, result: Sequence[Tensor], make: Callable[[Calls], None], *, last: bool = False
    ) -> Work:
        """With `last`, the work also waits for all that came before it."""
        with self._lock:
            if self not in _open:
                raise BanyanError("the process group has been destroyed, or is a parent process's")
            self._backlog.trim()
            calls = Calls(self._group, self._rank, self._backlog.follow)
            # The work comes first, since some of its calls may be under way when one is refused.
            work = Work(self._backlog, calls, result, list(self._backlog.works) if last else ())
            make(calls)
            self._sequence += 1
            if self._coalesced is not None:
                self._coalesced.append(work)
            return work

    def _run_each(
        self,
        result: Sequence[Tensor],
        call: Callable[..., None],
        arguments: Sequence[Sequence[Any]],
    ) -> Work:
        def make(calls: Calls) -> None:
            for each in arguments:
                call(calls, *each)

        return self._run(result, make)

    def allreduce(self, tensors: list[Tensor], opts: Any) -> Any:
        if not _is_one_dense(tensors):
            return self._delegates.run("allreduce", _CPU, tensors, opts)
        return self._run(tensors, lambda calls: calls.all_reduce(tensors[0], opts.reduceOp))

    def allreduce_sparse(self, tensors: list[Tensor], opts: Any) -> Any:
        return self._delegates.run("allreduce", _CPU, tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any) -> Work:
        return self._run_each(tensors, Calls.all_reduce, [(t, opts.reduceOp) for t in tensors])

    def broadcast(self, tensors: list[Tensor], opts: Any) -> Any:
        if not _is_one_dense(tensors):
            return self._delegates.run("broadcast", _CPU, tensors, opts)
        return self._run(tensors, lambda calls: calls.broadcast(tensors[0], opts.rootRank))

    def reduce(self, tensors: list[Tensor], opts: Any) -> Any:
        if not _is_one_dense(tensors):
            return self._delegates.run("reduce", _CPU, tensors, opts)
        root = opts.rootRank
        if not 0 <= root < self._size:
            raise InvalidArgumentError(f"the root {root} is none of the {self._size} ranks")
        return self._run(
            tensors, lambda calls: calls.reduce(tensors[0], opts.reduceOp, root, self._size)
        )

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Any:
        if not _is_one_dense(inputs):
            return self._delegates.run("allgather", _CPU, outputs, inputs, opts)
        return self._run(outputs[0], lambda calls: calls.all_gather_list(outputs[0], inputs[0]))

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any
    ) -> Work:
        """Each rank has a list of outputs, with one for each input."""
        shapes = [each.shape for each in inputs]
        if len(outputs) != self._size or any([t.shape for t in row] != shapes for row in outputs):
            raise InvalidArgumentError(
                f"each of the {self._size} ranks needs a list of outputs with the inputs' shapes"
            )
        pairs = list(zip(zip(*outputs, strict=True), inputs, strict=True))
        return self._run_each(list(chain(*outputs)), Calls.all_gather_list, pairs)

    def all_gather_single(self, output: Tensor, part: Tensor, opts: Any) -> Work:
        return self._run([output], lambda calls: calls.all_gather(output, part))

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Work:
        return self._run_each(outputs, Calls.all_gather, list(zip(outputs, inputs, strict=True)))

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        arguments = [(*pair, opts.reduceOp) for pair in zip(outputs, inputs, strict=True)]
        return self._run_each(outputs, Calls.reduce_scatter_list, arguments)

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, opts: Any) -> Work:
        return self._run([output], lambda calls: calls.reduce_scatter(output, whole, opts.reduceOp))

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Work:
        arguments = [(*pair, opts.reduceOp) for pair in zip(outputs, inputs, strict=True)]
        return self._run_each(outputs, Calls.reduce_scatter, arguments)

    def barrier(self, opts: Any) -> Work:
        work = self._run((), Calls.barrier, last=True)
        if opts.timeout > timedelta(0) and not opts.asyncOp:
            work.wait(opts.timeout)
        return work

    @property
    def supports_coalescing(self) -> bool:
        """NCCL's sends and receives would wait for each other unless they were issued together."""
        return True

    def start_coalescing(self) -> None:
        self._coalesced = self._delegates.start_coalescing()

    def end_coalescing(self) -> Works:
        self._coalesced = None
        return Works(self._delegates.end_coalescing())

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Any:
        return self._delegates.run("gather", inputs[0].device, outputs, inputs, opts)

    def gather_single(self, output: Tensor, part: Tensor, opts: Any) -> Any:
        is_root = opts.rootRank == self._rank
        outputs = [list(output.view(self._size, *part.shape).unbind())] if is_root else []
        return self.gather(outputs, [part], opts)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Any:
        return self._delegates.run("scatter", outputs[0].device, outputs, inputs, opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any) -> Any:
        return self._delegates.run("alltoall", outputs[0].device, outputs, inputs, opts)

    def all_to_all_single(self, output: Tensor, *arguments: Any) -> Any:
        return self._delegates.run("all_to_all_single", output.device, output, *arguments)

    def monitored_barrier(self, opts: Any, waits_for_all: bool) -> None:
        self._delegates.run("monitored_barrier", _CPU, opts.timeout, waits_for_all)

    def send(self, tensors: list[Tensor], destination: int, tag: int) -> Any:
        return self._delegates.message("send", tensors, destination, tag)

    def recv(self, tensors: list[Tensor], source: int, tag: int) -> Any:
        return self._delegates.message("recv", tensors, source, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Any:
        return self._delegates.message("recv_anysource", tensors, None, tag)

    @property
    def options(self) -> Any:
        return self._options

    def getBackendName(self) -> str:  # noqa: N802
        return NAME

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence

    def _set_sequence_number_for_group(self) -> None:
        """All ranks count from 0."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.set_timeout(timeout.total_seconds())
        self._options._timeout = timeout
        self._delegates.set_timeout(timeout)

    def abort(self) -> None:
        self._close(aborts=True)

    def shutdown(self) -> None:
        self._close(aborts=False)

    def _close(self, *, aborts: bool) -> None:
        if self not in _open:
            return
        if aborts:
            self._group.abort()
        self._group.close().wait()
        with self._lock:
            if self not in _open:
                return
            del _open[self]
        self._backlog.drain()
        self._delegates.close(aborts=aborts)
        self._group.destroy()
        self._world.release(self)
        if not aborts:
            self._backlog.confirm()
