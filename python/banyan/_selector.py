"""Answers a daemon's questions with a program's `select`. cli/file_selector.h has their form."""

import json
import operator
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import TypeAlias

from banyan._dtypes import BY_STORED, shape_in_arrays
from banyan._errors import refusal

Select: TypeAlias = Callable[[str, tuple[int, ...]], tuple[slice, ...] | slice | None]

_PERIOD_S = 0.02


class Selector:
    """A Selector has its own thread, so that a version arrives while the program is busy."""

    def __init__(self, select: Select, folder: Path) -> None:
        self.error: Exception | None = None
        self._select = select
        self._folder = folder
        self._stopping = Event()
        Thread(target=self._serve, name="banyan-select", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _serve(self) -> None:
        while not self._stopping.wait(_PERIOD_S):
            with suppress(FileNotFoundError):
                taken = (self._folder / "question").rename(self._folder / "taken")
                question = json.loads(taken.read_bytes())
                taken.write_text(json.dumps(self._answer(question["tensors"])))
                taken.rename(self._folder / f"answer-{question['id']}")

    def _answer(self, tensors: list[tuple[str, str, list[int]]]) -> dict[str, object]:
        try:
            return {"parts": [self._part(*each) for each in tensors]}
        except Exception as error:
            self.error = error
            why = f"its select has raised {type(error).__name__}: {error}"
            return {"error": why.encode(errors="replace").decode()}

    def _part(self, name: str, stored: str, file_shape: list[int]) -> list[int] | None:
        shape = shape_in_arrays(stored, file_shape)
        chosen = self._select(name, shape)
        if chosen is None:
            return None
        slices = [chosen] if isinstance(chosen, slice) else chosen
        if not isinstance(slices, tuple | list) or not all(isinstance(s, slice) for s in slices):
            raise refusal(name, f"select must give a tuple of slices or None, not {chosen!r}")
        if len(slices) > len(shape):
            raise refusal(name, f"select gives {len(slices)} slices for its shape {list(shape)}")
        ends = [end for extent in file_shape for end in (0, extent)]
        for dimension, each in enumerate(slices):
            extent = shape[dimension]
            bounds = [operator.index(end) for end in (each.start, each.stop) if end is not None]
            first, end, step = each.indices(extent)
            if step != 1:
                raise refusal(name, f"select gives {each}, whose step is not 1")
            if first > end or any(abs(bound) > extent for bound in bounds):
                raise refusal(name, f"the selection {each} lies outside its shape {list(shape)}")
            last = dimension == len(shape) - 1 and stored in BY_STORED
            scale = BY_STORED[stored].packed if last else 1
            ends[2 * dimension : 2 * dimension + 2] = first * scale, end * scale
        return ends
