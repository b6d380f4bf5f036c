"""The job of a model whose state is on the shards: how it starts, and how that state is replaced.

Most rounds here are auxiliary, so that they do not count among the job's steps.
"""

import sys
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import torch

from banyan._declaration import Optimizer, Scratch, Table, Tensor
from banyan._errors import BanyanError, InvalidArgumentError
from banyan._launch import find_cluster
from banyan._options import Settings
from banyan._state import MOMENTS, Origin, Part, Progress, StateWorker
from banyan.torch._tensors import FLOATS, carried_copy, host_zeros, restore

_SENT = "banyan.sent"  # This tensor is 1 at the rank that was to send, and 0 at the others.


class Job:
    def __init__(self, settings: Settings) -> None:
        cluster = find_cluster(settings)
        self.settings = cluster.settings
        self.worker = StateWorker(self.settings, cluster)
        self.resumed = False  # A resumed job has the values of an earlier training.
        self._idle_rounds = 0

    @property
    def steps(self) -> int:
        return self.worker.round - self._idle_rounds

    def declare(
        self,
        declared: Mapping[str, Tensor | Table],
        groups: Sequence[Optimizer],
        *,
        resume: bool,
        unknown: Container[str] = (),
    ) -> None:
        """Gives all ranks the lowest one's values, or with `resume` the shards'.

        A rank that joins others who are under way gets the shards' in any case. The shards never
        hear what becomes of the tensors in `unknown`, so their copies of those never count.
        """
        tensors = {
            name: each.array
            for name, each in declared.items()
            if isinstance(each, Tensor) and each.initial
        }
        may_lead = self.worker.rank == 0 or self.settings.elastic
        own = {
            name: tensor.to("cpu", copy=True)
            for name, tensor in tensors.items()
            if name in unknown or (may_lead and not resume)
        }
        carried = {
            name: carried_copy(each) for name, each in tensors.items() if each.dtype not in FLOATS
        }
        stand_ins = {name: Tensor(each, exact=True) for name, each in carried.items()}
        self.worker.declare({**declared, **stand_ins, _SENT: Scratch(host_zeros(1))}, groups)
        if self.worker.origin is not Origin.RANK:
            self.resumed = self._takes_shards_state(resume)
            mine = [name for name in tensors if name in unknown or not self.resumed]
            for name in own.keys() & mine:
                if name in carried:
                    carried[name] = carried_copy(own[name])
                else:
                    tensors[name].copy_(own[name])
            if self.worker.origin is Origin.SHARDS:
                self.replace(
                    [f"resume={resume}"],
                    {name: carried.get(name, tensors[name]) for name in mine},
                    None if self.resumed else lambda: self._forget(declared),
                    steps=None if self.resumed else 0,
                    broadcast=True,
                )
        for name, copy in carried.items():
            restore(tensors[name], copy)

    def follow_step(self) -> bool:
        """Lets a step pass that others began before this rank came. Returns whether one had."""
        if self.worker.origin is not Origin.UNDER_WAY or self.settings.may_skip:
            return False
        first = self.worker.round
        while self._read_progress().mid_step:
            self.worker.follow_round()
        return self.worker.round > first

    @contextmanager
    def auxiliary_round(self, lines: Iterable[str]) -> Iterator[None]:
        """Makes the block's calls one auxiliary round, and then waits for their results."""
        self.begin_auxiliary_round(lines)
        yield
        self.end_auxiliary_round()()

    def begin_auxiliary_round(self, lines: Iterable[str]) -> None:
        self.worker.set_intent(lines, auxiliary=True)

    def end_auxiliary_round(self) -> Callable[[], None]:
        """Returns a function that waits for the round."""
        self._idle_rounds += 1
        return self.worker.end_round().wait

    def replace(
        self,
        lines: Sequence[str],
        values: Mapping[str, torch.Tensor],
        write: Callable[[], None] | None = None,
        *,
        steps: int | None = None,
        broadcast: bool = False,
    ) -> None:
        """Has the lowest rank give the shards these values, and run `write` on their other state.

        Every rank calls it, and the job fails where their `lines` differ. With `broadcast`, the
        others receive the values too.
        """
        loads = write is not None or steps is not None
        sent = False
        while not sent:  # The lowest rank may have left, which the others learn only in a round.
            if loads or self.settings.elastic:
                self._exact_round(lines)
            leader = self.worker.attendance.throughout[0]
            leads = leader == self.worker.rank
            if loads and leads:
                before = self.worker.read_progress()
                self.worker.write_progress(before._replace(loading=True))
                if write is not None:
                    write()
            sent = self._exact_round(lines, values, leader, broadcast)
            if loads and sent:
                if leads:
                    count = before.steps if steps is None else steps
                    from_file = before.from_file and steps is None
                    self.worker.write_progress(
                        before._replace(steps=count, from_file=from_file, loading=False)
                    )
                sent = self._exact_round(lines, leader=leader)
        if steps is not None:
            self._idle_rounds = self.worker.round - steps

    def _exact_round(
        self,
        lines: Sequence[str],
        values: Mapping[str, torch.Tensor] | None = None,
        leader: int | None = None,
        broadcast: bool = False,
    ) -> bool:
        """Runs a round that always waits for all ranks. Returns whether the leader took part."""
        sent = host_zeros(1).fill_(leader == self.worker.rank)
        with self.auxiliary_round(lines):
            self.worker.make_round_exact()
            for name, value in (values or {}).items():
                if broadcast and leader is not None:
                    self.worker.broadcast(name, value, leader)
                elif leader == self.worker.rank:
                    self.worker.store(name, value)
            self.worker.all_reduce(_SENT, sent)
        return bool(sent > 0)

    def _read_progress(self) -> Progress:
        progress = self.worker.read_progress()
        self._idle_rounds = progress.rounds - progress.steps
        return progress

    def _takes_shards_state(self, resume: bool) -> bool:
        progress = self._read_progress()
        if self.worker.origin is Origin.UNDER_WAY:
            return True
        leads = self.worker.rank == self.worker.attendance.throughout[0]
        if resume and progress.loading:
            raise InvalidArgumentError(
                "resume=True has found a state that was half replaced when its job stopped; load "
                "the program's own checkpoint without resume, or move the newest checkpoint away"
            )
        if progress.from_file and not progress.loading:
            if leads and not resume:
                _announce(
                    "the model starts from the file of --start-from, and not from its own weights"
                )
            return True
        if leads and not resume and progress.steps > 0:
            self._pass_over(progress)
        elif leads and progress.steps > 0:
            print(
                f"Banyan: going on from the shards' state, of step {progress.steps}",
                file=sys.stderr,
            )
        return resume

    def _pass_over(self, progress: Progress) -> None:
        kept = ""
        if self.worker._native.keeps_checkpoints:
            with suppress(BanyanError):  # The server's log has the reason.
                self.worker.checkpoint().wait()
            self.worker.write_progress(progress._replace(first_own_round=progress.rounds + 1))
            kept = f" Its checkpoints, up to round-{progress.rounds:012d}, are kept."
        _announce(
            f"the shards have a newer state, of step {progress.steps}, which is passed over: the "
            f"model's own weights count. To go on from the shards' state, give resume=True.{kept}"
        )

    def _forget(self, declared: Mapping[str, Tensor | Table]) -> None:
        for name, each in declared.items():
            if isinstance(each, Scratch):
                continue
            self.worker.write_count(name, Part.STEPS, 0)
            if isinstance(each, Table):
                self.worker.write_count(name, Part.ROW_COUNT, 0)
                continue
            for moment in MOMENTS:
                self.worker.write(name, moment, host_zeros(0))


def _announce(text: str) -> None:
    warnings.warn(f"Banyan: {text}", stacklevel=1)
