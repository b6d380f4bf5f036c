"""One rank's share of one version, from the program's tensors to a copy in memory."""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from banyan._arrays import is_torch
from banyan._fingerprint import on_host
from banyan._memory import Memory, Room
from banyan._pieces import Piece

if TYPE_CHECKING:
    from banyan._native import Publisher
    from banyan.torch._copies import Copies


class Share:
    """If the tensors `stay` in place, a Share copies only what the scheduler asks of this rank.

    Otherwise it copies each piece at once, and keeps no reference to it.
    """

    def __init__(self, spare: Callable[[], Memory], *, stay: bool, has_others: bool) -> None:
        self.pieces: list[Piece] = []
        self._spare = spare
        self._memory: Memory | None = None
        self._stay = stay
        self._has_others = has_others
        self._rooms: dict[int, Room] = {}
        # Each location has the first piece that was there, and a way to tell that it still is.
        self._first_at: dict[Hashable, tuple[int, Callable[[], Any] | None]] = {}
        self._copies: Copies | None = None

    def add(self, piece: Piece) -> None:
        index = len(self.pieces)
        self.pieces.append(piece)
        if not self._stay:
            self._compare([index])
            if piece.nbytes > 0:
                self._rooms[index] = self._copy(piece, 0, piece.nbytes)
        if piece.nbytes > 0 and not piece.is_file:
            self._tie(index)
        if not self._stay:
            piece.values = None

    def entries(self) -> list[tuple[bool, str, str, list[int], list[int] | None, int, int]]:
        if self._stay:
            self._compare(range(len(self.pieces)))
        return [piece.entry() for piece in self.pieces]

    def keep(
        self, kept: list[tuple[int, int, int]], native: Publisher
    ) -> tuple[list[int], Memory | None]:
        """Returns the address of each piece's kept bytes, which are there after `ends`."""
        sources, addresses = [0] * len(self.pieces), [0] * len(self.pieces)
        for index, first, end in kept:
            if not self._stay:
                addresses[index] = self._rooms[index].address + first
            elif source := self.pieces[index].packed_address():
                sources[index], addresses[index] = source + first, self._take(end - first).address
            else:
                addresses[index] = self._copy(self.pieces[index], first, end).address
        native.copy(sources, addresses)
        return addresses, self._memory

    def ends(self) -> list[Any]:
        """Returns CUDA events that mark the end of the copies from GPUs, if there were any."""
        return self._copies.ends() if self._copies else []

    def _tie(self, index: int) -> None:
        piece = self.pieces[index]
        # A subclass that wraps other tensors has no address of its own.
        plain = is_torch(piece.values) and type(piece.values) is sys.modules["torch"].Tensor
        if not plain and (is_torch(piece.values) or not self._stay):
            return
        location = piece.location()
        first, storage = self._first_at.get(location, (None, None))
        if first is None or (storage is not None and not self._is_unchanged(storage, first, index)):
            owner = None if self._stay else weakref.ref(piece.values.untyped_storage())
            self._first_at[location] = (index, owner)
        else:
            piece.same_as = first

    def _is_unchanged(self, storage: Callable[[], Any], first: int, index: int) -> bool:
        """Checks a tie, since a generator may have freed the memory or reused it for a tensor."""
        if storage() is None:
            return False
        for event in self.ends():
            event.synchronize()
        return np.array_equal(self._rooms[first].array, self._rooms[index].array)

    def _compare(self, indices: Iterable[int]) -> None:
        """Gives the pieces the checksums by which ranks compare them. One of 0 is not compared."""
        if not self._has_others:
            return
        tensors = {}
        for index in indices:
            piece = self.pieces[index]
            if piece.compared and is_torch(piece.values):
                tensors[index] = piece.values
            elif piece.compared:
                piece.checksum = on_host(piece.values) or 1
        if tensors:
            from banyan.torch._copies import fingerprints_of

            for index, checksum in fingerprints_of(tensors).items():
                self.pieces[index].checksum = checksum or 1

    def _take(self, nbytes: int) -> Room:
        self._memory = self._memory or self._spare()
        return self._memory.take(nbytes)

    def _copy(self, piece: Piece, first: int, end: int) -> Room:
        room = self._take(end - first)
        if not is_torch(piece.values):
            ctypes.memmove(room.address, piece.values.address + first, end - first)
            return room
        if self._copies is None:
            from banyan.torch._copies import Copies

            self._copies = Copies(stages=self._stay)
        self._copies.add(piece.values, piece.dtype, first, room)
        return room
