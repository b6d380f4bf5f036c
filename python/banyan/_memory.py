"""Host memory for one rank's copy of a version, which later versions reuse."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_SLAB_BYTES = 64 << 20
_ALIGNMENT = 64


@dataclass(eq=False)
class Slab:
    array: NDArray[np.uint8]
    address: int
    pinned: bool = False


@dataclass(frozen=True, slots=True)
class Room:
    slab: Slab
    first: int
    end: int

    @property
    def address(self) -> int:
        return self.slab.address + self.first

    @property
    def array(self) -> NDArray[np.uint8]:
        return self.slab.array[self.first : self.end]


class Memory:
    """Memory gives the same requests the same pages, so only the first version has page faults."""

    def __init__(self) -> None:
        self._slabs: list[Slab] = []
        self._used = 0  # This many slabs are in use, the last of them up to offset `_next`.
        self._next = 0

    def take(self, nbytes: int) -> Room:
        if self._used == 0 or self._next + nbytes > len(self._slabs[self._used - 1].array):
            if self._used == len(self._slabs) or len(self._slabs[self._used].array) < nbytes:
                size = max(nbytes, _SLAB_BYTES)
                array = np.empty(size + _ALIGNMENT, np.uint8)
                array = array[-array.ctypes.data % _ALIGNMENT :][:size]
                self._slabs[self._used : self._used + 1] = [Slab(array, array.ctypes.data)]
            self._used, self._next = self._used + 1, 0
        room = Room(self._slabs[self._used - 1], self._next, self._next + nbytes)
        self._next += -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        return room

    def rewind(self) -> None:
        """Starts over for a new version, and frees the slabs that the last one did not need."""
        del self._slabs[self._used :]
        self._used = 0
