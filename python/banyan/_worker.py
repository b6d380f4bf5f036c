"""Worker is one rank of a job. It mirrors <banyan/worker.h>, which has the rules of a round."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from banyan import _native
from banyan._arrays import Array, BorrowedArray, describe, lend
from banyan._declaration import Optimizer, Scratch, Table, Tensor, plain, plain_table
from banyan._errors import BanyanError, InvalidArgumentError, RewoundError, refusal
from banyan._exit import at_exit
from banyan._keywords import Options
from banyan._launch import Cluster, find_cluster, launcher_restarts
from banyan._options import Settings

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_FLOATS = ("float32", "float16", "bfloat16")
# TYPES has the library's order. Those after _FLOATS can only be stored, broadcast and pulled.
TYPES = (*_FLOATS, "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
_PUSH, _PULL, _ALL_REDUCE, _BROADCAST, _STORE, _MERGE, PUSH_SHARED, STEP_HELD = range(8)
# A process that exits without closing its worker watches this long for ranks that go on.
_EXIT_PATIENCE_S = 1

_open: list[Worker] = []


class Attendance(NamedTuple):
    throughout: list[int]
    partly: list[int]  # These ranks dropped out, and count only in the chunks that were complete.


class Handle:
    """An asynchronous call. Leave its array alone until `wait` returns or `done` is true."""

    def __init__(self, worker: Worker, outcome: _native.Outcome, refused: bool = False) -> None:
        self._worker, self._outcome, self._refused = worker, outcome, refused

    def wait(self) -> None:
        """Blocks until the call is done, and raises its error. Ctrl-C does not cancel the call."""
        try:
            self._outcome.wait()
        except InvalidArgumentError:
            # A round reports the calls that were refused in it, and those have been raised.
            if not self._refused:
                raise
        finally:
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
    """One rank of a job, as `join` returns it. Servers called shards hold and step the weights.

    Call `declare`, and then for each step `pull`, `push` and `end_round`: that is one round.
    Leaving the `with` block closes the worker, or after an exception makes it count as dead.
    """

    _state_access = False
    _remedy_for_a_change = ""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        try:
            self._native = _native.Worker(settings.for_library())
        except BaseException:
            cluster.give_up()
            raise
        self._in_round = False
        self._cluster = cluster
        self._declared: dict[str, tuple[str, list[int]]] = {}
        self._widths: dict[str, int] = {}
        self._staged: list[tuple[_native.Outcome, BorrowedArray]] = []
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
    def version(self) -> int:
        """The number of the job's rounds that this worker's latest results reflect."""
        return self._native.version

    @property
    def attendance(self) -> Attendance:
        """The ranks that took part in the last round that has finished."""
        by_rank = list(enumerate(self._native.attendance()))
        return Attendance(*([rank for rank, how in by_rank if how == kind] for kind in (2, 1)))

    def declare(
        self,
        tensors: Mapping[str, Array | Tensor | Table],
        optimizers: Optimizer | Sequence[Optimizer] = (),
    ) -> None:
        """Names the tensors, and blocks until all ranks have. The arrays get the job's values."""
        declared = {}
        borrowed_arrays = []
        entries = []
        tables = {name: each for name, each in tensors.items() if isinstance(each, Table)}
        for name, given in tensors.items():
            if name in tables:
                continue
            tensor = given if isinstance(given, Tensor) else Tensor(given)
            if tensor.initial:
                borrowed = lend(name, tensor.array, receives=True)
            else:
                borrowed = BorrowedArray(describe(name, tensor.array), 0, None)
            view = borrowed.view
            if view.dtype not in (TYPES if tensor.exact else _FLOATS):
                raise refusal(name, f"it is {view.dtype}, and Banyan carries {', '.join(_FLOATS)}")
            if tensor.group < 0:
                raise refusal(name, "its group cannot be negative")
            declared[name] = (view.dtype, view.shape)
            borrowed_arrays.append(borrowed)
            place = (name, view, borrowed.stream, TYPES.index(view.dtype))
            kind = (tensor.exact, tensor.local, isinstance(tensor, Scratch))
            entries.append((*place, tensor.initial, tensor.group, tensor.priority, *kind))
        groups = optimizers if isinstance(optimizers, Sequence) else [optimizers]
        self._native.declare(
            entries,
            [plain(each) for each in groups],
            [plain_table(*each) for each in tables.items()],
            self._state_access,
        )
        self._widths = {name: each.width for name, each in tables.items()}
        self._declared = declared
        self._in_round = False
        self._staged.clear()
        for borrowed in borrowed_arrays:
            borrowed.write_back()

    def push(self, name: str, gradient: Array) -> Handle:
        """Sends a gradient. The shards step the tensor with the mean over all workers."""
        return self._call(_PUSH, name, gradient)

    def pull(self, name: str, value: Array) -> Handle:
        """Receives the tensor's value after this round's step into the array `value`."""
        return self._call(_PULL, name, value)

    def all_reduce(self, name: str, values: Array) -> Handle:
        """Replaces the array with its mean over all workers."""
        return self._call(_ALL_REDUCE, name, values)

    def broadcast(self, name: str, value: Array, root: int = 0) -> Handle:
        """Copies rank `root`'s array to all other ranks, and makes it the tensor's value."""
        return self._call(_BROADCAST, name, value, root)

    def store(self, name: str, value: Array) -> Handle:
        """Makes the array the tensor's value on the shards. Only one worker calls it."""
        return self._call(_STORE, name, value)

    def merge(self, name: str, values: Array) -> Handle:
        """Pushes a local tensor's last value minus `values` as a gradient, and pulls into them."""
        return self._call(_MERGE, name, values)

    def lookup(self, name: str, keys: Array, rows: Array) -> Handle:
        """Receives each key's row as the rounds ended so far leave it. It belongs to no round."""
        self._native.release_arrays()
        return self._rows(name, keys, rows, pushes=False)

    def push_rows(self, name: str, keys: Array, gradients: Array) -> Handle:
        """Sends a gradient for each key's row, once in a round. Those of the same key add up."""
        return self._rows(name, keys, gradients, pushes=True)

    def set_samples(self, samples: float) -> None:
        """Sets this worker's weight in all means. Every rank calls it before a round's sends."""
        self._native.set_samples(samples)

    def set_learning_rate(self, rate: float, group: int = 0) -> None:
        """Sets a group's rate from this round on. Every rank calls it before the round's sends."""
        self._native.set_learning_rate(group, rate)

    def make_round_exact(self) -> None:
        """Has this round go uncompressed and wait for all ranks. All call it before they send."""
        self._native.make_round_exact().wait()

    def end_round(self) -> Handle:
        """Ends the round. The handle is done when all the round's calls are."""
        outcome = self._native.end_round()
        refused, self._refused, self._in_round = self._refused, False, False
        self._native.release_arrays()
        return _RoundHandle(self, outcome, refused)

    def barrier(self) -> Handle:
        return Handle(self, self._native.barrier())

    def checkpoint(self) -> Handle:
        """Has the shards save. The handle is done when this worker's ended rounds are on disk."""
        return Handle(self, self._native.checkpoint())

    def close(self) -> None:
        """Waits for the rounds that this worker has ended, and leaves the job.

        Where the job keeps checkpoints, it raises unless those rounds are in one.
        """
        if self._leave():
            self._cluster.await_end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if has_failed(error):
            self._abort()
        else:
            self.close()

    def _call(self, kind: int, name: str, array: Array, root: int = 0) -> Handle:
        if name in self._widths:
            raise InvalidArgumentError(f"{name!r} is a table, which takes lookup and push_rows")
        if name not in self._declared:
            raise refusal(name, "it was not declared")
        borrowed = lend(name, array, receives=kind not in (_PUSH, _STORE, PUSH_SHARED))
        dtype, shape = self._declared[name]
        if (borrowed.view.dtype, borrowed.view.shape) != (dtype, shape):
            given = f"{borrowed.view.dtype} {borrowed.view.shape}{self._remedy_for_a_change}"
            raise refusal(name, f"it was declared as {dtype} {shape}, and the array is {given}")
        handle = self._handle(
            self._native.call(kind, name, borrowed.view, borrowed.stream, root), borrowed
        )
        self._in_round = True
        return handle

    def _rows(self, name: str, keys: Array, rows: Array, *, pushes: bool) -> Handle:
        if name not in self._widths:
            raise InvalidArgumentError(f"table {name!r}: it was not declared")
        given, borrowed = (
            lend(name, keys, receives=False).view,
            lend(name, rows, receives=not pushes),
        )
        if given.dtype not in ("int64", "uint64"):
            raise InvalidArgumentError(
                f"table {name!r}: keys are int64 or uint64, not {given.dtype}"
            )
        shape = [*given.shape, self._widths[name]]
        if (borrowed.view.dtype, borrowed.view.shape) != ("float32", shape):
            why = (
                f"these keys need float32 {shape}, not {borrowed.view.dtype} {borrowed.view.shape}"
            )
            raise InvalidArgumentError(f"table {name!r}: {why}")
        handle = self._handle(self._native.rows(pushes, name, given, borrowed.view), borrowed)
        self._in_round |= pushes
        return handle

    def _handle(self, outcome: _native.Outcome, borrowed: BorrowedArray) -> Handle:
        if outcome.done():
            try:
                outcome.wait()
            except InvalidArgumentError:
                self._refused = True
                raise
        if borrowed.staged is not None:
            with self._staged_lock:
                self._staged.append((outcome, borrowed))
        return Handle(self, outcome)

    def _write_back(self) -> None:
        with self._staged_lock:
            staged, self._staged = self._staged, []
            for outcome, borrowed in staged:
                if not outcome.done():
                    self._staged.append((outcome, borrowed))
                    continue
                with suppress(BanyanError):  # That call's own handle raises the error.
                    outcome.wait()
                    borrowed.write_back()

    def _leave(self) -> bool:
        if self not in _open:
            return False
        try:
            try:
                self._save()
            except BanyanError:
                self._native.close().wait()
                raise
            self._native.close().wait()
            self._write_back()
        finally:
            self._abort()
        return True

    def _save(self) -> None:
        if not self._native.keeps_checkpoints or self._in_round:
            return
        try:
            self.checkpoint().wait()
        except RewoundError:
            pass  # Closing tells whether that matters.
        except BanyanError:
            # Ranks that go on without this one write the last checkpoint themselves.
            if not self._native.is_awaited():
                raise

    def _abort(self) -> None:
        with suppress(ValueError):
            _open.remove(self)
            self._cluster.release()
        self._native.abort()
        self._native.release_arrays()

    def _others_go_on(self) -> bool:
        deadline = time.monotonic() + _EXIT_PATIENCE_S
        while time.monotonic() < deadline:
            if self._native.is_awaited():
                return True
            time.sleep(0.005)
        return False


def has_failed(error: BaseException | None) -> bool:
    """Whether a `with` block that ends with this exception makes its worker count as dead."""
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


def join(**options: Unpack[Options]) -> Worker:
    """Joins a job as one rank, and blocks until all its ranks and shards have come.

    The rank comes from the process group or the launcher. Unless a scheduler is named, as by
    BANYAN_SCHEDULER, the job starts its own scheduler and shards (parameter servers).
    """
    cluster = find_cluster(Settings.of(options))
    return Worker(cluster.settings, cluster)


def _leave_at_exit(worker: Worker, failed: bool) -> bool:
    """Returns false where the last checkpoint may be missing."""
    # Leaving fails a job whose other ranks go on, while dying lets it wait for the next attempt.
    # The exit status is not known here, so under a launcher that restarts, those ranks decide.
    try:
        if failed or (launcher_restarts() and worker._others_go_on()):
            worker._abort()
        else:
            worker._leave()
    except BanyanError as error:
        warnings.warn(f"Banyan's worker did not end well: {error}", stacklevel=1)
        return not worker._native.keeps_checkpoints
    return True


def _leave_all(failed: bool) -> bool:
    saved = [_leave_at_exit(worker, failed) for worker in reversed(_open.copy())]
    return all(saved)


at_exit(_leave_all)
os.register_at_fork(after_in_child=_open.clear)
