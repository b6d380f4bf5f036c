"""One rank of a job. It mirrors <banyan/worker.h>, which has the rules of a round."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from banyan import _native
from banyan._arrays import Array, Loan, describe, lend
from banyan._declaration import Optimizer, Tensor, plain
from banyan._errors import BanyanError, InvalidArgumentError, refusal
from banyan._launch import Cluster, find_cluster, launcher_restarts
from banyan._options import Options, Settings

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_TYPES = ("float32", "float16", "bfloat16")
_PUSH, _PULL, _ALL_REDUCE, _BROADCAST, _STORE = range(5)
# How long a process that exits without closing its worker looks out for others that go on.
_EXIT_PATIENCE_S = 1

_open: list[Worker] = []


class Attendance(NamedTuple):
    throughout: list[int]
    partly: list[int]  # They dropped out, and count only in the chunks that were complete.


class Handle:
    """A call that is under way. Its array is Banyan's until `wait` returns or `done` is true."""

    def __init__(self, worker: Worker, outcome: _native.Outcome, refused: bool = False) -> None:
        self._worker, self._outcome, self._refused = worker, outcome, refused

    def wait(self) -> None:
        """Raises the call's error. After Ctrl-C, the call is still under way."""
        try:
            self._outcome.wait()
        except InvalidArgumentError:
            # A round reports the calls that were refused in it, and those have been raised.
            if not self._refused:
                raise
        self._worker._write_back()

    def done(self) -> bool:
        done = self._outcome.done()
        if done:
            self._worker._write_back()
        return done


class _RoundHandle(Handle):
    def wait(self) -> None:
        super().wait()
        self._worker._native.release_arrays()


class Worker:
    """Made by `join`. Leaving its `with` block closes it, or after an exception counts as dying."""

    def __init__(self, settings: Settings, cluster: Cluster | None = None) -> None:
        try:
            self._native = _native.Worker(settings.for_library())
        except BaseException:
            if cluster is not None:
                cluster.give_up()
            raise
        self._cluster = cluster
        self._declared: dict[str, tuple[str, list[int]]] = {}
        self._staged: list[tuple[_native.Outcome, Loan]] = []
        self._staged_lock = threading.Lock()
        self._refused = False
        _open.append(self)

    @property
    def rank(self) -> int:
        return self._native.rank

    @property
    def workers(self) -> int:
        return self._native.workers

    @property
    def round(self) -> int:
        """The current round's number, also after a restart. `declare` sets it."""
        return self._native.round

    @property
    def attendance(self) -> Attendance:
        """Of the last round that has finished here."""
        by_rank = list(enumerate(self._native.attendance()))
        return Attendance(*([rank for rank, how in by_rank if how == kind] for kind in (2, 1)))

    def declare(
        self,
        tensors: Mapping[str, Array | Tensor],
        optimizers: Optimizer | Sequence[Optimizer] = (),
    ) -> None:
        """Blocks until every rank has declared the same, and the arrays have the job's values."""
        declared = {}
        loans = []
        entries = []
        for name, given in tensors.items():
            tensor = given if isinstance(given, Tensor) else Tensor(given)
            if tensor.initial:
                loan = lend(name, tensor.array, receives=True)
            else:
                loan = Loan(describe(name, tensor.array), 0, None)
            view = loan.view
            if view.dtype not in _TYPES:
                raise refusal(name, f"it is {view.dtype}, and Banyan carries {', '.join(_TYPES)}")
            if tensor.group < 0:
                raise refusal(name, "its group cannot be negative")
            declared[name] = (view.dtype, view.shape)
            loans.append(loan)
            place = (name, view, loan.stream, _TYPES.index(view.dtype))
            entries.append((*place, tensor.initial, tensor.group, tensor.priority, tensor.exact))
        groups = optimizers if isinstance(optimizers, Sequence) else [optimizers]
        self._native.declare(entries, [plain(each) for each in groups])
        self._declared = declared
        self._staged.clear()
        for loan in loans:
            loan.write_back()

    def push(self, name: str, gradient: Array) -> Handle:
        """The shards step the tensor with the mean over all workers."""
        return self._call(_PUSH, name, gradient)

    def pull(self, name: str, value: Array) -> Handle:
        """Receives the tensor's value as this round leaves it."""
        return self._call(_PULL, name, value)

    def all_reduce(self, name: str, values: Array) -> Handle:
        """Replaces the array with its mean over all workers."""
        return self._call(_ALL_REDUCE, name, values)

    def broadcast(self, name: str, value: Array, root: int = 0) -> Handle:
        """Copies that rank's array to every other's, and makes it the tensor's value."""
        return self._call(_BROADCAST, name, value, root)

    def store(self, name: str, value: Array) -> Handle:
        """Makes the array the tensor's value. One worker calls it."""
        return self._call(_STORE, name, value)

    def set_learning_rate(self, rate: float, group: int = 0) -> None:
        """From this round on. Every rank calls it, before sending anything in the round."""
        self._native.set_learning_rate(group, rate)

    def make_round_exact(self) -> None:
        """Sends this round uncompressed. Every rank calls it, before sending anything in it."""
        self._native.make_round_exact().wait()

    def end_round(self) -> Handle:
        """Its handle is done when all the round's calls are."""
        outcome = self._native.end_round()
        refused, self._refused = self._refused, False
        self._native.release_arrays()
        return _RoundHandle(self, outcome, refused)

    def barrier(self) -> Handle:
        return Handle(self, self._native.barrier())

    def checkpoint(self) -> Handle:
        """Done when the rounds that this worker has ended are on the disk."""
        return Handle(self, self._native.checkpoint())

    def close(self) -> None:
        """Waits for the rounds that this worker has ended, and leaves the job."""
        if self._leave() and self._cluster is not None:
            self._cluster.await_end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self._abort()

    def _call(self, kind: int, name: str, array: Array, root: int = 0) -> Handle:
        if name not in self._declared:
            raise refusal(name, "it was not declared")
        loan = lend(name, array, receives=kind not in (_PUSH, _STORE))
        dtype, shape = self._declared[name]
        if (loan.view.dtype, loan.view.shape) != (dtype, shape):
            given = f"{loan.view.dtype} {loan.view.shape}"
            raise refusal(name, f"it was declared as {dtype} {shape}, and the array is {given}")
        outcome = self._native.call(kind, name, loan.view, loan.stream, root)
        if outcome.done():
            try:
                outcome.wait()
            except InvalidArgumentError:
                self._refused = True
                raise
        if loan.staged is not None:
            with self._staged_lock:
                self._staged.append((outcome, loan))
        return Handle(self, outcome)

    def _write_back(self) -> None:
        with self._staged_lock:
            staged, self._staged = self._staged, []
            for outcome, loan in staged:
                if not outcome.done():
                    self._staged.append((outcome, loan))
                    continue
                with suppress(BanyanError):  # It is for that call's own handle to raise.
                    outcome.wait()
                    loan.write_back()

    def _leave(self) -> bool:
        if self not in _open:
            return False
        try:
            self._native.close().wait()
            self._write_back()
        finally:
            self._abort()
        return True

    def _abort(self) -> None:
        with suppress(ValueError):
            _open.remove(self)
        self._native.abort()
        self._native.release_arrays()

    def _others_go_on(self) -> bool:
        deadline = time.monotonic() + _EXIT_PATIENCE_S
        while time.monotonic() < deadline:
            if self._native.is_awaited():
                return True
            time.sleep(0.005)
        return False


def join(**options: Unpack[Options]) -> Worker:
    """Blocks until every rank and shard has come. With no scheduler named, it starts its own."""
    cluster = find_cluster(Settings.of(options))
    return Worker(cluster.settings, cluster)


def _leave_at_exit(worker: Worker) -> None:
    # Leaving fails a job whose other ranks go on, while dying lets it wait for the next attempt.
    # The exit status is not known here, so under a launcher that restarts, those ranks decide.
    failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    try:
        if failed or (launcher_restarts() and worker._others_go_on()):
            worker._abort()
        else:
            worker._leave()
    except BanyanError as error:
        warnings.warn(f"Banyan's worker did not end well: {error}", stacklevel=1)


def _at_exit() -> None:
    for worker in reversed(_open.copy()):
        _leave_at_exit(worker)


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_open.clear)
