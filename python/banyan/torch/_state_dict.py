"""Converts between an optimizer's state on the shards and the wrapped optimizer's `state_dict`."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch

from banyan._declaration import Sgd
from banyan._state import Part
from banyan.torch._named_checkpoint import NamedCheckpoint
from banyan.torch._optimizer_state import entry_of
from banyan.torch._rows import Rows
from banyan.torch._shard_model import ShardModel

_STEPS, _TABLES = "banyan_steps", "banyan_tables"


def save(shards: ShardModel) -> dict[str, Any]:
    optimizer, state = shards.optimizer, shards.state
    entries = state.snapshot()
    if not entries and shards.steps > 0 and _keeps_state(optimizer.param_groups):
        entries = _unstepped_entry(shards)
    optimizer.state = entries  # type: ignore[assignment]
    try:
        saved = optimizer.state_dict() | {_STEPS: shards.steps}
    finally:
        optimizer.state = state  # type: ignore[assignment]
    if shards.tables:
        saved[_TABLES] = {name: each.state_dict() for name, each in shards.tables.items()}
    return saved


def load(shards: ShardModel, saved: dict[str, Any]) -> None:
    """Loads the state at this rank. The shards get it before the next step."""
    lacks_tables = bool(shards.tables) and _TABLES not in saved
    lacks_state = not saved["state"] and (lacks_tables or _keeps_state(saved["param_groups"]))
    if _STEPS in saved and lacks_state and (saved[_STEPS] > 0 or lacks_tables):
        _load_named(shards, saved)
        return
    shards.optimizer.load_state_dict(
        {key: each for key, each in saved.items() if key not in (_STEPS, _TABLES)}
    )
    shards.check_state(shards.stepped.values())
    for name, table in shards.tables.items():
        table.load_state_dict(saved.get(_TABLES, {}).get(name, {}))
    counts = (int(each.get("step", 0)) for each in saved["state"].values())
    shards.loaded_steps = int(saved.get(_STEPS, max(counts, default=0)))


def _keeps_state(groups: Iterable[Mapping[str, Any]]) -> bool:
    return any(group["params"] and group.get("momentum", True) for group in groups)


def _unstepped_entry(shards: ShardModel) -> dict[torch.Tensor, dict[str, Any]]:
    """Returns an entry with no effect, since a dictionary with no entry names a checkpoint."""
    for parameter in shards.stepped.values():
        if isinstance(shards.settings_for(parameter), Sgd):
            return {parameter: {"momentum_buffer": None}}
        zeros = {
            key: torch.zeros_like(parameter, device="cpu") for key in ("exp_avg", "exp_avg_sq")
        }
        return {parameter: {"step": torch.zeros((), device="cpu"), **zeros}}
    return {}


def _load_named(shards: ShardModel, saved: dict[str, Any]) -> None:
    steps, settings = saved[_STEPS], shards.job.settings
    groups = zip(shards.optimizer.param_groups, saved["param_groups"], strict=True)
    # A resumed job may stand at that very checkpoint.
    if not shards.job.resumed or steps != shards.job.steps:
        checkpoint = NamedCheckpoint(settings.text("checkpoint_dir"), steps, settings.timeout)
        state: dict[torch.Tensor, dict[str, Any]] = {
            each: entry_of(
                shards.settings_for(each),
                checkpoint.steps_of(name),
                partial(checkpoint.moment_of, name),
            )
            for name, each in shards.stepped.items()
        }
        for name, table in shards.tables.items():
            keys = checkpoint.rows_of(name, Part.KEYS)
            moments = [(keys, checkpoint.rows_of(name, part)) for part in table.moments()]
            table.load_state_dict({"step": checkpoint.table_steps_of(name), "moments": moments})
            table.module._rows = Rows.summed([(keys, checkpoint.rows_of(name, Part.VALUES))])
        shards.state.replace(state)
        shards.loaded_steps = steps
    for group, given in groups:
        group.update(
            {key: each for key, each in given.items() if key not in ("params", "param_names")}
        )
