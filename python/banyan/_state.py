"""A worker that may read and write the shards' state, and say what its rounds are for."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from banyan._arrays import Array, describe
from banyan._declaration import Optimizer, plain
from banyan._worker import PUSH_SHARED, STEP_HELD, Handle, Worker

_NO_KEYS = np.zeros(0, np.int64)


class Origin(IntEnum):
    """An Origin says where the values that `declare` gave came from."""

    RANK = 0  # The job is new.
    SHARDS = 1  # The shards had state, and no worker was under way.
    UNDER_WAY = 2  # The shards had state, and other workers were under way.


class Part(IntEnum):
    """The parts mirror net/wire/state_request.h, which also describes Progress."""

    PROGRESS = 0
    STEPS = 1
    VALUES = 2
    FIRST_MOMENT = 3
    SECOND_MOMENT = 4
    ROW_COUNT = 5
    KEYS = 6


MOMENTS = (Part.FIRST_MOMENT, Part.SECOND_MOMENT)


class Progress(NamedTuple):
    steps: int
    first_own_round: int
    mid_step: int
    from_file: int
    loading: int
    rounds: int


class StateWorker(Worker):
    """Reads and writes belong to no round, so one rank may make them alone.

    They take contiguous arrays in host memory, and return when they are done.
    """

    _state_access = True
    _remedy_for_a_change = (
        "; wrap the optimizer once the model has its final shapes and types, or for buffers that "
        "change them, give broadcast_buffers=False"
    )

    @property
    def origin(self) -> Origin:
        return Origin(self._native.origin)

    def set_intent(
        self, lines: Iterable[str], *, auxiliary: bool, scales: Sequence[float] = ()
    ) -> None:
        """Describes this round. The job fails if ranks differ. An auxiliary round is no step."""
        self._native.set_intent(auxiliary, "\n".join(lines), scales)

    def set_optimizer(self, group: int, optimizer: Optimizer) -> None:
        self._native.set_optimizer(group, plain(optimizer))

    def step_held(self, name: str, value: Array) -> Handle:
        """Steps with the tensor's last mean times its scale, and receives the new value."""
        return self._call(STEP_HELD, name, value)

    def push_shared(self, name: str, gradient: Array) -> Handle:
        """Pushes a gradient that every rank has alike. No codec touches it."""
        return self._call(PUSH_SHARED, name, gradient)

    def follow_round(self) -> None:
        """Lets the others' round pass, with no part in it."""
        self._native.follow().wait()
        self.end_round().wait()

    def read(self, name: str, part: Part, into: Array, keys: Array = _NO_KEYS) -> Array:
        self._access(name, part, into, keys, writes=False)
        return into

    def write(self, name: str, part: Part, array: Array, keys: Array = _NO_KEYS) -> None:
        self._access(name, part, array, keys, writes=True)

    def read_count(self, name: str, part: Part) -> int:
        return int(self.read(name, part, np.zeros(1, np.uint64))[0])

    def write_count(self, name: str, part: Part, count: int) -> None:
        self.write(name, part, np.array([count], np.uint64))

    def read_progress(self) -> Progress:
        words = self.read("", Part.PROGRESS, np.zeros(len(Progress._fields), np.uint64))
        return Progress(*words.tolist())

    def write_progress(self, progress: Progress) -> None:
        self.write("", Part.PROGRESS, np.array(progress, np.uint64))

    def _access(self, name: str, part: Part, array: Array, keys: Array, *, writes: bool) -> None:
        data = describe(name, array)
        assert data.contiguous and data.gpu is None
        self._native.access(part, writes, name, describe(name, keys), data).wait()
        self._native.release_arrays()
