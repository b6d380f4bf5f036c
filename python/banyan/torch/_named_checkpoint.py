"""Reads an optimizer's state from the checkpoint that a saved dictionary names.

Dictionaries that hold no state of their own have only `banyan_steps`, which is the round of a
checkpoint that the shards wrote then. docs/checkpoints.md has the format.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch

from banyan._errors import InvalidArgumentError
from banyan._options import PROGRAM
from banyan._state import Part
from banyan.torch._tensors import host_zeros

_ARRAYS = {
    Part.KEYS: "keys",
    Part.VALUES: "values",
    Part.FIRST_MOMENT: "moment1",
    Part.SECOND_MOMENT: "moment2",
}


class NamedCheckpoint:
    def __init__(self, folder: str, steps: int, timeout: float) -> None:
        self._path = Path(folder) / f"round-{steps:012d}"
        if not folder:
            raise self._refusal("BANYAN_CHECKPOINT_DIR does not say where that is")
        if not self._path.is_dir():
            raise self._refusal("that is gone")
        command = [PROGRAM, "checkpoint", "check", str(self._path.absolute())]
        checked = subprocess.run(
            command, capture_output=True, text=True, timeout=timeout, check=False
        )
        if checked.returncode != 0:
            raise self._refusal(f"that is damaged: {checked.stdout}{checked.stderr}".strip())
        self._manifest = json.loads((self._path / "manifest.json").read_bytes())
        self._indexes = [
            json.loads((self._path / f"shard-{shard:04d}.json").read_bytes())
            for shard in range(len(self._manifest["shards"]))
        ]
        self._pieces: dict[int, list[tuple[int, Any]]] = {}
        for shard, index in enumerate(self._indexes):
            if "progress" in index or any("ahead" in piece for piece in index["pieces"]):
                raise self._refusal("a checkpoint of another state has taken its place")
            for piece in index["pieces"]:
                self._pieces.setdefault(piece["tensor"], []).append((shard, piece))
        self._numbers = {
            kind: {each["name"]: number for number, each in enumerate(self._manifest.get(kind, ()))}
            for kind in ("tensors", "tables")
        }

    def steps_of(self, name: str) -> int:
        pieces = self._pieces.get(self._number("tensors", name), ())
        return max((int(piece["steps"]) for _, piece in pieces), default=0)

    def moment_of(self, name: str, part: Part) -> torch.Tensor:
        number, array = self._number("tensors", name), _ARRAYS[part]
        moment = host_zeros(*self._manifest["tensors"][number]["shape"])
        for shard, piece in self._pieces.get(number, ()):
            if array in piece:
                own = moment.view(-1)[piece["first"] :][: piece["count"]]
                own.copy_(self._read(shard, array, piece[array], np.float32, len(own)))
        return moment

    def table_steps_of(self, name: str) -> int:
        return max(
            int(index["tables"][self._number("tables", name)]["steps"]) for index in self._indexes
        )

    def rows_of(self, name: str, part: Part) -> torch.Tensor:
        """Returns a table's keys, or a row of `part` for each key in the same order."""
        number, array = self._number("tables", name), _ARRAYS[part]
        shape = () if part is Part.KEYS else (self._manifest["tables"][number]["width"],)
        kind = np.float32 if shape else np.int64
        parts = [torch.from_numpy(np.zeros((0, *shape), kind))]
        for shard, index in enumerate(self._indexes):
            if array in (rows := index["tables"][number]):
                count = rows["rows"] * (shape[0] if shape else 1)
                parts.append(self._read(shard, "rows", rows[array], kind, count).view(-1, *shape))
        return torch.cat(parts)

    def _number(self, kind: str, name: str) -> int:
        if name not in self._numbers[kind]:
            raise self._refusal(f"that lacks {name!r}")
        return self._numbers[kind][name]

    def _read(self, shard: int, file: str, span: Any, kind: type, count: int) -> torch.Tensor:
        path = self._path / f"shard-{shard:04d}.{file}.safetensors"
        return torch.from_numpy(np.fromfile(path, kind, count, offset=span["offset"]))

    def _refusal(self, why: str) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"load_state_dict() was given a dictionary that has no state, and only names the "
            f"shards' checkpoint {self._path}; {why}"
        )
