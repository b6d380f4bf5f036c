"""The Work objects that the backend's collectives return, on which PyTorch waits."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache
from threading import Lock, Thread, current_thread
from typing import Any

import torch
from torch import Tensor, distributed
from torch.futures import Future

from banyan import _native
from banyan._errors import BanyanError, TimedOutError
from banyan._rendezvous import polls
from banyan.torch.backend._calls import Calls, Claim

_TIME_FOR_CALLBACKS_S = 10


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Backlog:
    """A Backlog keeps a group's works, and so their tensors, until they are seen to end."""

    def __init__(self) -> None:
        self.works: dict[Work, None] = {}  # The works are in the order of their calls.
        self.waiters: list[Thread] = []
        # Streams wait for these calls, and the host has not seen their end.
        self.unconfirmed: list[_native.Outcome] = []

    def follow(self, claim: Claim, own: Calls) -> None:
        for work in list(self.works):
            if work.calls is not own and any(map(claim.conflicts, work.calls.claims)):
                work.wait()

    def trim(self) -> None:
        """Completes and drops the ended works that the program has not waited for."""
        # If an unconfirmed call has failed, so does the call that is about to start.
        if self.unconfirmed:
            self.unconfirmed = [each for each in self.unconfirmed if not each.done()]
        for work in list(self.works):
            if not work.is_completed():
                return

    def drain(self) -> None:
        for work in list(self.works):
            work.await_end()
        for waiter in self.waiters:
            if waiter is not current_thread():
                waiter.join(_TIME_FOR_CALLBACKS_S)

    def confirm(self) -> None:
        """Raises if a stream has gone on with the output of a collective that failed."""
        for outcome in self.unconfirmed:
            outcome.wait()


class Work(distributed.Work):
    """On a GPU, waiting orders the current stream behind the collective, and does not block."""

    def __init__(
        self, backlog: Backlog, calls: Calls, result: Sequence[Tensor], earlier: Sequence[Work] = ()
    ) -> None:
        """The work is complete only once the `earlier` ones are."""
        super().__init__()
        backlog.works[self] = None
        self._backlog = backlog
        self.calls, self._result, self._earlier = calls, list(result), earlier
        self._copying = Lock()
        self._copied: torch.cuda.Event | None = None
        self._future: Future[Any] | None = None

    def has_ended(self) -> bool:
        """Whether the library has let go of its tensors."""
        return all(each.done() for each in self.calls.outcomes) and all(
            each.has_ended() for each in self._earlier
        )

    def await_end(self) -> None:
        """Blocks until the work ends, even on a GPU, and leaves any error for `wait` to raise."""
        for outcome in self.calls.outcomes:
            with suppress(BanyanError):
                outcome.wait()
        if self.calls.copies or self._earlier or self._future is not None:
            with suppress(BanyanError):
                self.wait()
        self._backlog.works.pop(self, None)

    def is_completed(self) -> bool:
        if ended := self.has_ended():
            self.await_end()
        return ended

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout and not any(self.has_ended() for _ in polls(timeout.total_seconds())):
            raise TimedOutError(
                f"a collective has not ended within the {timeout} that it was given"
            )
        self._conclude()
        # PyTorch reads the future's value right after a wait. A GPU's is complete from the start.
        if self._future is not None and self.calls.device is None:
            self._future.wait()
        return True

    def _conclude(self) -> None:
        for work in self._earlier:
            work.wait()
        self._earlier = ()
        calls = self.calls
        if calls.device is not None:
            self._order(torch.cuda.current_stream(calls.device))
            return
        for outcome in calls.outcomes:
            outcome.wait()
        if calls.copies:
            with self._copying:
                self._copy()
        self._backlog.works.pop(self, None)

    def _order(self, stream: torch.cuda.Stream) -> None:
        for outcome in self.calls.outcomes:
            outcome.precede(stream.cuda_stream)
        self._backlog.unconfirmed += self.calls.outcomes
        with self._copying:
            if self.calls.copies:
                for pair in self.calls.copies:
                    for tensor in pair:
                        tensor.record_stream(stream)
                self._copy()
                self._copied = stream.record_event()
            elif self._copied is not None:
                stream.wait_event(self._copied)
        # The allocator gives the tensors' memory only to this stream's later work.
        if stream.cuda_stream == self.calls.stream:
            self._backlog.works.pop(self, None)

    def _copy(self) -> None:
        # This mode lets any thread write any tensor, with or without a gradient.
        try:
            with torch.inference_mode():
                for destination, source in self.calls.copies:
                    destination.detach().copy_(source)
        finally:
            self.calls.copies = []

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._result

    def get_future(self) -> Future[Any]:
        if self._future is None:
            device = self.calls.device
            self._future = self._host_future() if device is None else self._gpu_future(device)
        return self._future

    def _host_future(self) -> Future[Any]:
        # Only a callback that raises gives a future an error which PyTorch's C++ code can see.
        def conclude(_: Future[None]) -> list[Tensor]:
            self._conclude()
            return self._result

        gate: Future[None] = Future()
        future = gate.then(conclude)
        if self.has_ended():
            gate.set_result(None)
            return future
        # Each future has its own thread, since its callbacks may wait for later collectives.
        waiter = Thread(target=gate.set_result, args=(None,), daemon=True)
        waiter.start()
        self._backlog.waiters = [*filter(Thread.is_alive, self._backlog.waiters), waiter]
        return future

    def _gpu_future(self, device: torch.device) -> Future[Any]:
        future: Future[Any] = Future(devices=[device])
        with torch.cuda.stream(_side_stream(device)):
            self.wait()
            future.set_result(self._result)
        return future


class Works(distributed.Work):
    """Works waits for all the works of a coalescing region, of whichever backend."""

    def __init__(self, works: list[distributed.Work]) -> None:
        super().__init__()
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        for work in self._works:
            work.wait(timeout or timedelta(0))
        return True

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)
