"""The trainer's end of a feed, which is a named stream of versions of a model's weights."""

from __future__ import annotations

import gc
import json
import operator
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from banyan import _native
from banyan._errors import BanyanError, InvalidArgumentError, refusal
from banyan._exit import at_exit
from banyan._feed import require_scheduler
from banyan._keywords import Options
from banyan._memory import Memory
from banyan._options import Settings
from banyan._pieces import Files, Value, cast_of, pieces_of, pieces_of_files
from banyan._place import launchers_place
from banyan._share import Share

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _Member:
    """A _Member holds the library's publisher, and the copies on their way to it from a GPU."""

    def __init__(self, settings: Settings) -> None:
        self.feed = settings.job
        self._native = _native.Publisher(settings.for_library())
        self._holder: ThreadPoolExecutor | None = None
        self._holding: Future[None] | None = None

    def settled(self) -> _native.Publisher:
        holding, self._holding = self._holding, None
        if holding is not None:
            holding.result()
        return self._native

    def spare_memory(self) -> Memory:
        memory: Memory = (self._native.reclaim() or [Memory()])[-1]
        memory.rewind()
        return memory

    def hold(self, addresses: list[int], memory: Memory | None, ends: list[Any]) -> None:
        native = self._native

        def hand_over() -> None:
            for event in ends:
                event.synchronize()
            native.hold(addresses, memory or Memory())

        if not ends:
            return hand_over()
        self._holder = self._holder or ThreadPoolExecutor(1, "banyan-hold")
        self._holding = self._holder.submit(hand_over)


# The last version of these publishers may have reached nobody. Exit waits for them.
_unflushed: set[_Member] = set()
_dropped: set[_Member] = set()


class Publisher:
    """Sends versions of a model's weights from a trainer to the `Subscriber`s of a feed.

    A feed is a name that both sides agree on. Both need the same scheduler: set BANYAN_SCHEDULER,
    or pass a `Scheduler`'s options. Each rank has its own Publisher, for one thread at a time.
    """

    _member: _Member | None = None

    def __init__(self, feed: str, *, token: str | None = None, **options: Unpack[Options]) -> None:
        """All the launcher's ranks publish together, unless `rank` and `workers` say otherwise."""
        settings = Settings.of(options) | {"token": token}
        place = launchers_place(settings)
        settings |= {"job": feed, "min_workers": 1, "rank": place.rank, "workers": place.workers}
        require_scheduler(settings)
        _forget_dropped(settings.job)
        self._has_others = place.workers > 1
        self._member = _Member(settings)

    def publish(
        self,
        tensors: Mapping[str, Value] | Iterable[tuple[str, Value]],
        number: int | None = None,
        *,
        files: Files | None = None,
        metadata: Mapping[str, Any] | None = None,
        dtype: object = None,
        max_shard_bytes: int | None = None,
    ) -> int:
        """Publishes all ranks' tensors, such as a `state_dict`, as a version. Returns its number.

        The call returns once every rank has made it and this rank has copied its share. The version
        travels afterwards. If one rank's tensors are refused, or it times out, all ranks raise.
        """
        member = self._open()
        native = member.settled()
        pairs = tensors.items() if isinstance(tensors, Mapping) else tensors
        stay = isinstance(pairs, Collection)
        share = Share(member.spare_memory, stay=stay, has_others=self._has_others)
        with _without_collection() if stay else nullcontext():
            try:
                _add_tensors(share, pairs, dtype)
                for piece in pieces_of_files({} if files is None else files):
                    share.add(piece)
                entries = share.entries()
                number = _whole("a version's number", number, 2**64)
                max_shard_bytes = _whole("max_shard_bytes", max_shard_bytes, 2**64)
                facts = json.dumps(dict(metadata or {}))
            except BaseException as error:
                native.pass_version(f"{type(error).__name__}: {error}".encode(errors="replace"))
                raise
            number, kept = native.offer(entries, number, facts, max_shard_bytes or 0)
            member.hold(*share.keep(kept, native), share.ends())
            del share, entries, kept
        _unflushed.add(member)
        return number

    def flush(self, replicas: int | None = None) -> int:
        """Waits until `replicas` subscribers have the last version, and returns how many do.

        By default it waits until there is a subscriber, and all that answer have the version.
        """
        replicas = _whole("the number of replicas", replicas, 2**32)
        member = self._open()
        count = member.settled().await_subscribers(replicas)
        if replicas != 0:
            _unflushed.discard(member)
        return count

    def close(self, *, flush: bool = True) -> None:
        if self._member is None:
            return
        try:
            if flush:
                self.flush()
        finally:
            _unflushed.discard(self._member)
            self._member = None

    def __del__(self) -> None:
        if self._member is not None and self._member in _unflushed:
            _dropped.add(self._member)
            why = "a Publisher was not closed, so it stays until its feed is opened again, or exit"
            warnings.warn(why, RuntimeWarning, stacklevel=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close(flush=error is None or (isinstance(error, SystemExit) and not error.code))

    def _open(self) -> _Member:
        if self._member is None:
            raise InvalidArgumentError("the publisher has been closed")
        return self._member


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pauses garbage collection, which many tensors' objects would set off on the whole heap."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _add_tensors(share: Share, pairs: Iterable[Any], dtype: object) -> None:
    cast = cast_of(dtype)
    names: set[str] = set()
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidArgumentError("tensors must be a mapping, or pairs of a name and a tensor")
        for piece in pieces_of(pair[0], pair[1], cast):
            share.add(piece)
        if pair[0] in names:
            raise refusal(pair[0], "it is given twice")
        names.add(pair[0])
        del pair  # A generator may need its memory for the next one.


def _whole(what: str, number: int | None, end: int) -> int | None:
    if number is not None and not 0 <= operator.index(number) < end:
        raise InvalidArgumentError(f"{what} must be from 0, not {number}")
    return None if number is None else operator.index(number)


def _forget_dropped(feed: str) -> None:
    stale = {each for each in _dropped if each.feed == feed}
    _dropped.difference_update(stale)
    _unflushed.difference_update(stale)


def _flush_at_exit(member: _Member) -> bool:
    try:
        member.settled().await_subscribers(None)
    except BanyanError as error:
        warnings.warn(f"the last version of feed {member.feed!r} is lost: {error}", stacklevel=1)
        return False
    return True


def _flush_all(failed: bool) -> bool:
    safe = [failed or _flush_at_exit(each) for each in _unflushed.copy()]
    _forget_all()
    return all(safe)


def _forget_all() -> None:
    _unflushed.clear()
    _dropped.clear()


at_exit(_flush_all)
os.register_at_fork(after_in_child=_forget_all)
