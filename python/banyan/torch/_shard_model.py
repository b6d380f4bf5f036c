"""ShardModel keeps the shards' copy of a model and its optimizer equal to the program's."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import torch
from torch.autograd.graph import increment_version
from torch.nn import Parameter

from banyan._declaration import Optimizer, Scratch, Sgd
from banyan._errors import InvalidArgumentError, TableFullError, refusal
from banyan._options import Settings
from banyan._state import Origin, Part
from banyan._worker import Handle
from banyan.torch import _arrival
from banyan.torch._buffers import Buffers
from banyan.torch._declaration import groups_of, parameter_tensors, parameters_of, settings_of
from banyan.torch._embedding import TableModule, embeddings_of
from banyan.torch._fingerprint import fingerprint, fingerprints
from banyan.torch._job import Job
from banyan.torch._optimizer_state import (
    Entry,
    OptimizerState,
    check_entry,
    read_entry,
    write_entry,
)
from banyan.torch._row_means import scratch_for_rows
from banyan.torch._table import ShardTable
from banyan.torch._tensors import carried_copy, host_zeros, restore

# For each parameter, this tensor has 1 at a rank that has a gradient.
USED = "banyan.used"


class ShardModel:
    """The program may write weights and load state at any time. `send_changes` passes that on."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        settings: Settings,
        *,
        resume: bool,
        broadcast_buffers: bool,
    ) -> None:
        self.optimizer, self.model = optimizer, model
        self.parameters = parameters_of(model)
        modules = _claim_tables(optimizer, model)
        self._group_of = groups_of(optimizer, model)
        self.stepped = {
            name: each for name, each in self.parameters.items() if each in self._group_of
        }
        self._names: dict[torch.Tensor, str] = {each: name for name, each in self.stepped.items()}
        self._known = set(model.parameters())
        self._groups = self._parameter_groups()
        self._arriving = 0
        self._last: Handle | None = None
        self._first_step = True
        self.loaded_steps: int | None = None
        self.is_open = True

        self.job = Job(settings | {"resume": resume})
        self.worker = self.job.worker
        try:
            self.buffers = Buffers(self.job, model, enabled=broadcast_buffers)
            self.tables = {
                name: ShardTable(
                    name, each, self.worker, optimizer.param_groups[self._group_of[each.stand_in]]
                )
                for name, each in modules.items()
            }
            self._groups = self.groups()
            self._start(resume)
        except BaseException:
            self.worker._abort()
            raise
        self._has_momentum = self.job.resumed
        self._prints = fingerprints(self.stepped)
        self._versions = {name: each._version for name, each in self.stepped.items()}
        self._state = OptimizerState(self._names, self._fetch)
        # State that the optimizer came with counts as loaded.
        if self.job.resumed or not any(optimizer.state.values()):
            optimizer.state = self._state  # type: ignore[assignment]

    @property
    def state(self) -> OptimizerState:
        """The optimizer's state. Takes over the new mapping that a load gives the wrapped one."""
        if self.optimizer.state is not self._state:
            self._state.replace(self.optimizer.state)
            self.optimizer.state = self._state  # type: ignore[assignment]
        return self._state

    @property
    def steps(self) -> int:
        return self.job.steps if self.loaded_steps is None else self.loaded_steps

    def settings_for(self, parameter: torch.Tensor) -> Optimizer:
        """Returns the parameter's settings as of the last step."""
        return self._groups[self._group_of[parameter]]

    def groups(self) -> list[Optimizer]:
        """Returns the program's current groups: the parameters', and then one for each table."""
        given = self.optimizer.param_groups
        tables = [
            each.settings(given[self._group_of[each.module.stand_in]])
            for each in self.tables.values()
        ]
        return self._parameter_groups() + tables

    def check_state(self, parameters: Iterable[torch.Tensor]) -> None:
        for each in parameters:
            check_entry(self._names[each], each, self.state[each], self.settings_for(each))

    def written(self, names: Iterable[str]) -> dict[str, int]:
        """Returns the fingerprints of the weights that differ from the shards'.

        It reads those in `names`, which are about to be stepped. A write to another counts as soon
        as PyTorch has noted it, and otherwise before that weight's next step.
        """
        suspects = set(names)
        found = fingerprints(
            {
                name: each
                for name, each in self.stepped.items()
                if name in suspects or each._version != self._versions[name]
            }
        )
        self._versions |= {name: self.stepped[name]._version for name in found}
        return {name: each for name, each in found.items() if each != self._prints[name]}

    def changes(self, written: Mapping[str, int]) -> list[str]:
        """Describes all that the shards have yet to hear of."""
        return [
            *(f"written tensor {name!r} ({each:x})" for name, each in written.items()),
            *(
                f"changed the state of {self._names[key]!r} ({each})"
                for key, each in self.state.changes().items()
            ),
            *(line for table in self.tables.values() for line in table.changes()),
            *([f"loaded step {self.steps}"] if self.steps != self.job.steps else []),
        ]

    def send_changes(self, names: Iterable[str]) -> None:
        """Sends the program's changes before a step's first push. All ranks must have the same."""
        self.synchronize()
        if groups_of(self.optimizer, self.model) != self._group_of:
            raise InvalidArgumentError(
                "the parameter groups must be complete before wrapping the optimizer"
            )
        for name, each in self.model.named_parameters():
            if each.grad is not None and each not in self._known:
                raise refusal(name, "it is new, and nothing averages it; wrap a new optimizer")
        groups = self.groups()
        written = self.written(names)
        lines = self.changes(written)
        if lines and self.job.settings.relaxation and not self._first_step:
            raise InvalidArgumentError(
                f"the program has {lines[0]}. Under {self.job.settings.relaxation}, ranks "
                "have different weights, so only a change before the first step can take effect"
            )
        changes = self.state.changes()
        entries = {each: self.state[each] for each in [*changes, *self._undamped(groups)]}
        self.check_state(entries)
        if lines or entries:
            loads = entries or any(table.changes() for table in self.tables.values())
            self.job.replace(
                lines,
                {name: self.stepped[name].data for name in written},
                partial(self._write, entries) if loads else None,
                steps=self.loaded_steps if self.steps != self.job.steps else None,
            )
        self._prints |= written
        self.state.on_written(changes)
        self._has_momentum |= bool(entries) or any(getattr(each, "momentum", 0) for each in groups)
        for table in self.tables.values():
            table.forget_changes()
        self.loaded_steps, self._first_step = None, False
        for index, (old, new) in enumerate(zip(self._groups, groups, strict=True)):
            if new != old:
                self.worker.set_optimizer(index, new)
                self._groups[index] = new

    def end_step(
        self,
        pulls: Mapping[str, Handle],
        take_buffers: Callable[[], None] = lambda: None,
        *,
        overlap: bool = False,
    ) -> None:
        """Ends the round in which these weights arrive."""
        self._last = self.worker.end_round()
        take_buffers()
        for name in pulls:
            increment_version(self.stepped[name])
            self._versions[name] = self.stepped[name]._version
        if overlap:
            self._arriving = len(pulls)
            for name, handle in pulls.items():
                _arrival.expect(self.stepped[name], handle, partial(self._on_arrival, name))
        else:
            self.synchronize()
            self._prints |= fingerprints({name: self.stepped[name] for name in pulls})
        self.state.on_step()

    def pull_exactly(self) -> None:
        """Pulls the shards' exact weights, which counts as a step. Every rank calls it."""
        names = [name for name, each in self.stepped.items() if each.requires_grad]
        self.send_changes(names)
        self.worker.make_round_exact()
        take_buffers = self.buffers.exchange(now=True)
        self.end_step(
            {name: self.worker.pull(name, each.data) for name, each in self.stepped.items()},
            take_buffers,
        )

    def synchronize(self) -> None:
        _arrival.await_all(self.stepped.values())
        if self._last is None:
            return
        try:
            self._last.wait()
        except TableFullError as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=1)
        self._last = None

    def close(self, *, failed: bool) -> None:
        if not self.is_open:
            return
        try:
            if not failed:
                self.synchronize()
        finally:
            self.is_open = False
            for table in self.tables.values():
                table.detach(keep_rows=not failed)
        self.worker._abort() if failed else self.worker.close()

    def _start(self, resume: bool) -> None:
        first_table = len(self._groups) - len(self.tables)
        self.job.declare(
            {
                **parameter_tensors(
                    self.parameters,
                    {name: self._group_of[each] for name, each in self.stepped.items()},
                ),
                **self.buffers.tensors(),
                **{
                    name: each.declaration(group)
                    for group, (name, each) in enumerate(self.tables.items(), first_table)
                },
                **self.buffers.scratch(),
                **(scratch_for_rows() if self.tables else {}),
                USED: Scratch(host_zeros(len(self.parameters))),
            },
            self._groups,
            resume=resume,
            unknown={name for name, each in self.parameters.items() if each.requires_grad}
            - self.stepped.keys(),
        )
        if self.job.follow_step():
            buffers = {name: self.model.get_buffer(name) for name in self.buffers.saved}
            for name, each in (self.stepped | buffers).items():
                restore(each, self.worker.read(name, Part.VALUES, carried_copy(each).cpu()))
        elif self.worker.origin is not Origin.UNDER_WAY:
            self.buffers.start_alike()
        if self.tables and not self.job.resumed:
            self.job.replace(["a start"], {}, partial(self._write, {}))
        for table in self.tables.values():
            table.forget_changes()
            table.module._shards = table

    def _parameter_groups(self) -> list[Optimizer]:
        kind = type(self.optimizer)
        return [settings_of(kind, *each) for each in enumerate(self.optimizer.param_groups)]

    def _undamped(self, groups: list[Optimizer]) -> list[torch.Tensor]:
        """Returns the parameters that get a momentum now. PyTorch does not damp its first step."""
        starting = {
            index
            for index, (old, new) in enumerate(zip(self._groups, groups, strict=True))
            if isinstance(old, Sgd)
            and isinstance(new, Sgd)
            and not old.momentum
            and new.momentum
            and new.dampening
        }
        return [each for each in self._names if self._group_of[each] in starting]

    def _fetch(self, parameter: torch.Tensor) -> Entry:
        if not self.is_open:
            raise InvalidArgumentError(
                "the optimizer's state was on the shards; save it before close()"
            )
        settings = self.settings_for(parameter)
        if isinstance(settings, Sgd) and not self._has_momentum:
            return Entry()
        return read_entry(self.worker, self._names[parameter], parameter, settings)

    def _write(self, entries: Mapping[torch.Tensor, Mapping[str, object]]) -> None:
        for each, entry in entries.items():
            write_entry(self.worker, self._names[each], entry, self.settings_for(each))
        for table in self.tables.values():
            table.write_changes()

    def _on_arrival(self, name: str) -> None:
        self._prints[name] = fingerprint(self.stepped[name])
        self._arriving -= 1
        if self._arriving == 0:
            self.worker._native.release_arrays()


def _claim_tables(
    optimizer: torch.optim.Optimizer, model: torch.nn.Module
) -> dict[str, TableModule]:
    """Returns the tables that no other optimizer steps. One in no group joins the first group."""
    listed: set[Parameter] = {each for group in optimizer.param_groups for each in group["params"]}
    claimed = {}
    for name, module in embeddings_of(model).items():
        if module._shards is None or not module._shards.is_open:
            claimed[name] = module
        elif module.stand_in in listed:
            raise InvalidArgumentError(
                f"table {name!r} belongs to an optimizer that was wrapped before; close that one, "
                "or wrap this one first"
            )
    first = optimizer.param_groups[0]
    for name, module in claimed.items():
        if module.stand_in not in listed:
            first["params"].append(module.stand_in)
            first.get("param_names", []).append(f"{name}.stand_in")
    return claimed
