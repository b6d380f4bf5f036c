"""Local steps under the program's own optimizer, with an outer one on the shards."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from banyan._declaration import Optimizer, Scratch, Sgd, Tensor
from banyan._errors import InvalidArgumentError, refusal
from banyan._keywords import Options
from banyan._options import Settings
from banyan._state import Part
from banyan._worker import has_failed
from banyan.torch._buffers import saved_buffers
from banyan.torch._declaration import parameters_of
from banyan.torch._embedding import embeddings_of
from banyan.torch._fingerprint import fingerprints
from banyan.torch._job import Job
from banyan.torch._optimizer_state import check_entry, read_entry, write_entry
from banyan.torch._step_count import StepCount
from banyan.torch._tensors import FLOATS, host_zeros, own_copy

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# For each weight, this tensor has the bytes of the fingerprint of what was written into it, and
# whether that came before the first step.
_WRITES = "banyan.writes"


class LocalSteps:
    """Lets each rank train alone with `optimizer`, and merges their models every `every` steps.

    A merge applies `outer` to the mean change since the base, the weights that the last merge gave.
    The default is DiLoCo's. `Sgd(1)` is federated averaging, in which a rank weighs as much as its
    `samples`. Floating-point buffers are averaged in either case.

    Weights that the program loads into all ranks become the base, and so count as no change.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        every: int,
        *,
        outer: Optimizer = Sgd(0.7, momentum=0.9, nesterov=True),  # noqa: B008
        samples: float = 1,
        resume: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if every < 1:
            raise InvalidArgumentError(f"it merges after every 1 or more steps, not {every}")
        for name in embeddings_of(model):
            raise InvalidArgumentError(
                f"table {name!r} needs a DistributedOptimizer, and not LocalSteps"
            )
        self.samples = samples
        self._model, self._every, self._outer = model, every, outer
        parameters = parameters_of(model)
        listed = {each for group in optimizer.param_groups for each in group["params"]}
        self._weights = {
            name: each
            for name, each in parameters.items()
            if each.dtype in FLOATS and (each.requires_grad or each in listed)
        }
        self._frozen = {
            name: each for name, each in parameters.items() if name not in self._weights
        }
        self._buffers = [
            name for name in saved_buffers(model) if model.get_buffer(name).dtype in FLOATS
        ]
        tensors = {
            name: Tensor(each.data, local=name in self._weights, exact=not each.requires_grad)
            for name, each in parameters.items()
        }
        for name in self._buffers:
            tensors[name] = Tensor(model.get_buffer(name).data, group=1, exact=True, local=True)
        tensors[_WRITES] = Scratch(host_zeros(len(self._weights), 9))
        self._job = Job(Settings.of(options) | {"resume": resume})
        self._worker = self._job.worker
        try:
            self._job.declare(tensors, [outer, Sgd(1)], resume=resume)
            self._job.follow_step()
        except BaseException:
            self._worker._abort()
            raise
        self._base = fingerprints(self._weights)
        self._stepped = dict(self._base)  # These fingerprints are from the last step or merge.
        self._written: dict[str, torch.Tensor] = {}  # The program last wrote these values.
        self._written_first: set[str] = set()
        self._has_stepped = False
        self._loaded: dict[str, Any] | None = None
        self._just_loaded = False
        self._steps = StepCount(optimizer, self._note_writes, self._after_step)

    @property
    def rounds(self) -> int:
        """The number of merges so far, including those of a loaded or resumed state."""
        return self._job.steps if self._loaded is None else int(self._loaded["rounds"])

    @property
    def rank(self) -> int:
        return self._worker.rank

    @property
    def workers(self) -> int:
        return self._worker.workers

    def merge(self, *, all_ranks: bool = False) -> None:
        """Merges now. Without a quorum or a deadline, every rank must do so equally often.

        With `all_ranks`, every rank calls it and gets the same, exact weights: use that to end
        training. Weights that no rank has changed since the last merge stay as they are.
        """
        self._steps.settle()
        self._merge_if_due()
        self._steps.count = 0
        self._merge(exact=all_ranks)

    def state_dict(self) -> dict[str, Any]:
        """Returns the base weights, `outer`'s state and the counts. One rank may call it alone."""
        if self._loaded is not None:
            return self._loaded | {"steps": self._steps.count}
        self._note_writes()
        shapes = {
            name: host_zeros(*each.shape, dtype=each.dtype) for name, each in self._weights.items()
        }
        return {
            "rounds": self.rounds,
            "steps": self._steps.count,
            "outer": {
                name: dict(read_entry(self._worker, name, each.float(), self._outer))
                for name, each in shapes.items()
            },
            "base": {
                name: each.copy_(self._written[name])
                if name in self._written_first
                else self._worker.read(name, Part.VALUES, each)
                for name, each in shapes.items()
            },
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Every rank must load the same state, and also load its own model and inner optimizer."""
        for name, each in self._weights.items():
            if name not in state_dict["base"] or state_dict["base"][name].shape != each.shape:
                raise refusal(name, f"the state has no base of {list(each.shape)} for it")
            check_entry(name, each, state_dict["outer"][name], self._outer)
        if self._has_stepped and self._job.settings.relaxation:
            raise self._too_late("the state")
        self._loaded, self._just_loaded = dict(state_dict), True
        self._steps.count = state_dict["steps"]
        self._written.clear()
        self._written_first.clear()

    def close(self) -> None:
        """Leaves the job. This rank's steps since the last merge are not merged."""
        self._steps.remove()
        self._steps.settle()
        self._merge_if_due()
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if has_failed(error):
            self._steps.remove()
            self._worker._abort()
        else:
            self.close()

    def _note_writes(self) -> None:
        now = fingerprints(self._weights)
        changed = [name for name in now if now[name] != self._stepped[name]]
        self._stepped = now
        # Weights that come with a loaded state have its base.
        if self._just_loaded:
            return
        if self._has_stepped and self._job.settings.relaxation:
            if len(changed) == len(now) > 0:
                raise self._too_late("the weights")
            return
        self._written |= {name: own_copy(self._weights[name]) for name in changed}
        self._written_first.update(() if self._has_stepped else changed)

    def _too_late(self, what: str) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"under {self._job.settings.relaxation}, load {what} before the first step"
        )

    def _after_step(self) -> None:
        self._stepped = fingerprints(self._weights)
        self._has_stepped, self._just_loaded = True, False
        self._merge_if_due()

    def _merge_if_due(self) -> None:
        """A rank that has skipped the step at which the others merged is one step late."""
        while self._steps.count >= self._every:
            self._steps.count -= self._every
            self._merge(exact=False)

    def _merge(self, *, exact: bool) -> None:
        for name, each in self._frozen.items():
            if each.requires_grad:
                raise refusal(
                    name, "it was frozen and in no group of the optimizer when LocalSteps began"
                )
        self._note_writes()
        self._send_loaded_state()
        self._rebase()
        worker = self._worker
        worker.set_intent(["a merge"], auxiliary=False)
        if exact:
            worker.make_round_exact()
        worker.set_samples(self.samples)
        for name, each in self._weights.items():
            if self._stepped[name] != self._base[name]:
                worker.merge(name, each.data)
            elif each.requires_grad:
                worker.pull(name, each.data)
        for name in self._buffers:
            worker.merge(name, self._model.get_buffer(name).data)
        worker.end_round().wait()
        self._base = fingerprints(self._weights)
        self._stepped = dict(self._base)
        self._just_loaded = False

    def _send_loaded_state(self) -> None:
        if (loaded := self._loaded) is None:
            return

        def write() -> None:
            for name in self._weights:
                write_entry(self._worker, name, loaded["outer"][name], self._outer)

        bases = {
            name: loaded["base"][name].to(each, copy=True) for name, each in self._weights.items()
        }
        self._set_bases(bases, write, self.rounds)
        self._loaded = None

    def _rebase(self) -> None:
        """Makes what all ranks wrote alike the base. Other writes, like clamps, count as steps."""
        written, self._written = self._written, {}
        first, self._written_first = self._written_first, set()
        if self._job.settings.relaxation:
            if written:
                self._set_bases(written)
            return
        prints = fingerprints(written)
        rows = [
            [*prints.get(name, 0).to_bytes(8, "little"), name in first] for name in self._weights
        ]
        own = torch.tensor(rows, dtype=torch.float32, device="cpu").view(-1, 9)
        mean = own.clone()
        with self._job.auxiliary_round(["a merge"]):
            self._worker.all_reduce(_WRITES, mean)
        differs = ((mean - own)[:, :8].abs() > 1e-3).any(1).tolist()
        for name, apart, loaded in zip(self._weights, differs, mean[:, 8].tolist(), strict=True):
            if apart and loaded:
                raise refusal(
                    name,
                    "the ranks have loaded different values; "
                    "load the state_dict() of LocalSteps with them",
                )
        agreed = {
            name: written[name]
            for name, apart in zip(self._weights, differs, strict=True)
            if name in written and not apart
        }
        if agreed:
            self._set_bases(agreed)

    def _set_bases(
        self,
        bases: dict[str, torch.Tensor],
        write: Callable[[], None] | None = None,
        rounds: int | None = None,
    ) -> None:
        lines = [
            f"loaded the base of {name!r} ({each:x})" for name, each in fingerprints(bases).items()
        ]
        self._job.replace(lines, bases, write, steps=rounds, broadcast=True)
        self._base |= fingerprints(bases)
