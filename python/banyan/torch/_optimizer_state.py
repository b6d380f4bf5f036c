"""The state of an optimizer on the shards, as the mapping that torch.optim keeps."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch

from banyan._declaration import Optimizer, Sgd
from banyan._errors import refusal
from banyan._state import MOMENTS, Part, StateWorker
from banyan.torch._fingerprint import fingerprint
from banyan.torch._tensors import host_floats, host_zeros

_SGD_KEYS = ("momentum_buffer",)
_ADAM_KEYS = ("exp_avg", "exp_avg_sq")
_KEYS_ON_SHARDS = ("step", *_SGD_KEYS, *_ADAM_KEYS)


class Entry(dict[str, Any]):
    """An Entry is one parameter's state. Unlike a plain dictionary, it allows weak references."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def moment_keys(optimizer: Optimizer) -> tuple[str, ...]:
    return _SGD_KEYS if isinstance(optimizer, Sgd) else _ADAM_KEYS


def entry_of(optimizer: Optimizer, steps: int, read: Callable[[Part], torch.Tensor]) -> Entry:
    """Returns the state that torch.optim would hold for a tensor after `steps` steps."""
    if steps == 0:
        return Entry()
    entry = Entry(
        {key: read(part) for key, part in zip(moment_keys(optimizer), MOMENTS, strict=False)}
    )
    if not isinstance(optimizer, Sgd):
        return Entry(step=host_zeros().fill_(steps), **entry)
    return entry if optimizer.momentum != 0 or entry["momentum_buffer"].any() else Entry()


def read_entry(worker: StateWorker, name: str, like: torch.Tensor, optimizer: Optimizer) -> Entry:
    """Reads a tensor's state from the shards into host memory, in the type of `like`."""
    return entry_of(
        optimizer,
        worker.read_count(name, Part.STEPS),
        lambda part: worker.read(name, part, host_zeros(*like.shape)).to(like.dtype),
    )


def write_entry(
    worker: StateWorker, name: str, entry: Mapping[str, Any], optimizer: Optimizer
) -> None:
    moments = [entry.get(key) for key in moment_keys(optimizer)]
    for moment, part in zip(moments, MOMENTS, strict=False):
        worker.write(name, part, host_zeros(0) if moment is None else host_floats(moment))
    # SGD tells only its first step from the later ones.
    worker.write_count(name, Part.STEPS, int(entry.get("step", moments[0] is not None)))


def check_entry(
    name: str, like: torch.Tensor, entry: Mapping[str, Any], optimizer: Optimizer
) -> None:
    keys = moment_keys(optimizer)
    if all(entry.get(key) is None for key in _KEYS_ON_SHARDS):
        return
    for key in keys if isinstance(optimizer, Sgd) else ("step", *keys):
        if entry.get(key) is None:
            raise refusal(name, f"its state has no {key!r}, so it is another optimizer's")
    for key in keys:
        if entry[key].shape != like.shape:
            raise refusal(name, f"it is {list(like.shape)}, and its {key} {list(entry[key].shape)}")


def _copied(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Clones the entry, since a tensor shared with the program is fetched after every step."""
    return {
        key: each.clone() if isinstance(each, torch.Tensor) else each for key, each in entry.items()
    }


def _summary(entry: Mapping[str, Any]) -> str:
    moments = (entry.get(key) for key in (*_SGD_KEYS, *_ADAM_KEYS))
    prints = [f"{fingerprint(each):x}" for each in moments if each is not None]
    return " ".join([f"step {int(entry.get('step', 0))}", *prints])


class OptimizerState(MutableMapping[torch.Tensor, dict[str, Any]]):
    """Fetches a parameter's state when the program asks for it, and notices what it changes.

    `fetch` gives the shards' entry for one of the parameters. What the program adds under keys of
    its own, as Lookahead does, stays here.
    """

    def __init__(
        self, names: Mapping[torch.Tensor, str], fetch: Callable[[torch.Tensor], Entry]
    ) -> None:
        self._names, self._fetch = names, fetch
        self._entries: dict[torch.Tensor, dict[str, Any]] = {}  # The program may hold an entry.
        self._added: dict[torch.Tensor, dict[str, Any]] = {}  # Added keys outlast their entries.
        self._on_shards: dict[torch.Tensor, str] = {}  # These summaries last until the next step.

    def __getitem__(self, parameter: torch.Tensor) -> dict[str, Any]:
        if parameter not in self._entries:
            entry = self._read(parameter) if parameter in self._names else Entry()
            for key in entry.keys() - {"step"}:
                entry[key] = entry[key].to(parameter.device)
            entry.update(self._added.pop(parameter, {}))
            self._entries[parameter] = entry
        return self._entries[parameter]

    def __setitem__(self, parameter: torch.Tensor, entry: dict[str, Any]) -> None:
        self._entries[parameter] = entry

    def __delitem__(self, parameter: torch.Tensor) -> None:
        self._entries[parameter] = Entry()

    def __contains__(self, parameter: object) -> bool:
        return bool(self[parameter])  # type: ignore[index]

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter([each for each in self._keys() if self[each]])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return defaultdict, (dict, dict(self))

    def get(self, parameter: torch.Tensor, default: Any = None) -> Any:
        return self[parameter] or default

    def clear(self) -> None:
        self.replace({})

    def replace(self, state: Mapping[torch.Tensor, dict[str, Any]]) -> None:
        self._added = {}
        self._entries = {
            each: Entry(_copied(state.get(each, {}))) for each in [*self._names, *state]
        }

    def snapshot(self) -> dict[torch.Tensor, dict[str, Any]]:
        """Returns all entries. Those that must be fetched are on the host, and are not kept."""
        return {key: entry for key in self._keys() if (entry := self._own_copy(key))}

    def changes(self) -> dict[torch.Tensor, str]:
        """Summarizes the entries that differ from the shards', alike at ranks with equal state."""
        held = {
            each: _summary(self._entries[each]) for each in self._names if each in self._entries
        }
        for parameter in held.keys() - self._on_shards.keys():
            self._read(parameter)
        return {each: summary for each, summary in held.items() if summary != self._on_shards[each]}

    def on_written(self, changes: Mapping[torch.Tensor, str]) -> None:
        self._on_shards.update(changes)

    def on_step(self) -> None:
        """Lets go of all entries. What the program still refers to gets the step's results."""
        self._on_shards.clear()
        self._added |= {key: self._added_to(key) for key in self._entries}
        weak = {key: _Remains(each) for key, each in self._entries.items()}
        self._entries = {}
        for parameter, remains in weak.items():
            if parameter in self._names and remains.any():
                self._entries[parameter] = remains.refreshed(self[parameter])

    def _added_to(self, key: torch.Tensor) -> dict[str, Any]:
        on_shards = _KEYS_ON_SHARDS if key in self._names else ()
        return {own: each for own, each in self._entries[key].items() if own not in on_shards}

    def _keys(self) -> list[torch.Tensor]:
        return list(dict.fromkeys([*self._names, *self._entries, *self._added]))

    def _own_copy(self, key: torch.Tensor) -> dict[str, Any]:
        if key in self._entries:
            return _copied(self._entries[key])
        return {**(self._read(key) if key in self._names else {}), **self._added.get(key, {})}

    def _read(self, parameter: torch.Tensor) -> Entry:
        entry = self._fetch(parameter)
        self._on_shards[parameter] = _summary(entry)
        return entry


class _Remains:
    """_Remains refers weakly to an entry and its tensors, which only the program may still hold."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self._entry = weakref.ref(entry) if isinstance(entry, Entry) else lambda: None
        self._tensors = weakref.WeakValueDictionary(
            {
                key: value
                for key, value in entry.items()
                if key in _KEYS_ON_SHARDS and value is not None
            }
        )

    def any(self) -> bool:
        return self._entry() is not None or len(self._tensors) > 0

    def refreshed(self, new: dict[str, Any]) -> dict[str, Any]:
        for key, tensor in self._tensors.items():
            if key in new:
                new[key] = tensor.detach_().copy_(new[key])
        if (entry := self._entry()) is None:
            return new
        entry.update(new)
        return entry
