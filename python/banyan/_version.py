"""One version of a feed, as a reader on a subscribing host has it."""

from __future__ import annotations

import fcntl
import json
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from banyan._arrays import Array
from banyan._dtypes import BY_STORED, shape_in_arrays
from banyan._errors import InvalidArgumentError


class _Stored(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    file: str
    offset: int
    nbytes: int


def _let_go(folder: Path, owner: int, files: ExitStack) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
    files.close()


def _link_tree(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        if entry.is_dir():
            (target / entry.name).mkdir()
            _link_tree(entry, target / entry.name)
        else:
            (target / entry.name).hardlink_to(entry)


class Version:
    """One complete set of published weights. It stays intact while it or a tensor from it lives."""

    def __init__(self, staged: Path, beside: Path, last: Version | None) -> None:
        self.number, self._stamp = map(int, staged.name.split("-")[2:])
        self._last_stamp: int = last._stamp if last else 0
        self._own = Path(tempfile.mkdtemp(prefix=f"{beside.name}-open-", dir=beside.parent))
        files = ExitStack()
        weakref.finalize(self, _let_go, self._own, os.getpid(), files)
        # The lock has its name only once it is held, so that no sweep takes a live reader's folder.
        fcntl.flock(files.enter_context((self._own / "new").open("w")), fcntl.LOCK_SH)
        (self._own / "new").rename(self._own / "reader")
        _link_tree(staged, self._own)
        # The daemon renames the folder before it writes over any file that has no second name.
        staged.stat()

    @property
    def folder(self) -> Path:
        """The folder of the version's files, valid while this object lives or is the newest."""
        return self._own / "files"

    @cached_property
    def path(self) -> Path:
        """The path of the version's safetensors file, or `folder` if there are several."""
        files = list(self.folder.glob("*.safetensors"))
        usual = self.folder / "model.safetensors"
        return usual if usual in files else files[0] if len(files) == 1 else self.folder

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(self._facts["metadata"])

    @cached_property
    def changed(self) -> list[str]:
        """The names of the tensors that may differ from the subscriber's previous version."""
        stamps = zip(self._listing, self._facts["changed_at"], strict=True)
        return [each.name for each, stamp in stamps if stamp > self._last_stamp]

    def tensors(
        self, framework: Literal["torch", "numpy"] = "torch"
    ) -> Iterator[tuple[str, Array]]:
        """Yields (name, tensor) pairs in host memory, as an engine's `load_weights` takes them."""
        if framework not in ("torch", "pt", "numpy", "np"):
            raise InvalidArgumentError(f"the framework must be torch or numpy, not {framework!r}")
        convert = _as_numpy if framework in ("numpy", "np") else _as_torch
        for stored, raw in self._bytes():
            yield stored.name, convert(stored, raw)

    def changes(self, since: Version) -> Iterator[tuple[str, NDArray[np.intp] | None]]:
        """Yields the name of each tensor that differs from `since`, and the flat indices that do.

        The indices are None for a tensor that `since` lacks, or has with another type or shape.
        """
        before = {stored.name: (stored, raw) for stored, raw in since._bytes()}
        for stored, raw in self._bytes():
            old, old_raw = before.get(stored.name, (None, raw))
            if old is None or (old.dtype, old.shape) != (stored.dtype, stored.shape):
                yield stored.name, None
                continue
            bits = f"u{BY_STORED[stored.dtype].size if stored.dtype in BY_STORED else 1}"
            indices = np.flatnonzero(raw.view(bits) != old_raw.view(bits))
            if len(indices) > 0:
                yield stored.name, indices

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return dict(json.loads((self._own / "version.json").read_bytes()))

    @cached_property
    def _listing(self) -> list[_Stored]:
        return [_Stored(*each) for each in json.loads((self._own / "tensors.json").read_bytes())]

    def _bytes(self) -> Iterator[tuple[_Stored, NDArray[np.uint8]]]:
        """Yields each tensor's bytes from a private mapping, so a write changes no file."""
        mapped: dict[str, NDArray[np.uint8]] = {}
        for stored in self._listing:
            if stored.file not in mapped:
                with (self.folder / stored.file).open("rb") as file:
                    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
                mapped[stored.file] = np.frombuffer(pages, np.uint8)
            raw = mapped[stored.file][stored.offset : stored.offset + stored.nbytes]
            dtype = BY_STORED.get(stored.dtype)
            yield stored, raw.copy() if dtype and stored.offset % dtype.size else raw


def _type_in(framework: Any, stored: _Stored) -> Any:
    dtype = BY_STORED.get(stored.dtype)
    if dtype and (stored.shape or [0])[-1] % dtype.packed == 0:
        with suppress(AttributeError, TypeError):
            return np.dtype(dtype.name) if framework is np else getattr(framework, dtype.name)
    raise InvalidArgumentError(
        f"tensor {stored.name!r} is {stored.dtype}, which {framework.__name__} does not have"
    )


def _as_numpy(stored: _Stored, raw: NDArray[np.uint8]) -> Array:
    return raw.view(_type_in(np, stored)).reshape(stored.shape)


def _as_torch(stored: _Stored, raw: NDArray[np.uint8]) -> Array:
    import torch

    dtype, shape = _type_in(torch, stored), shape_in_arrays(stored.dtype, stored.shape)
    if stored.nbytes == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.from_numpy(raw).view(dtype).view(shape)
