"""Embeddings whose rows are on the shards."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.nn import Parameter, functional

from banyan._declaration import Adagrad, Optimizer, Table
from banyan._errors import InvalidArgumentError
from banyan.torch._rows import Rows, initial_rows

if TYPE_CHECKING:
    from banyan.torch._table import ShardTable


class TableModule(torch.nn.Module):
    """TableModule is the base of Embedding and EmbeddingBag.

    The parameter `stand_in` has no elements. After a backward pass, its `.grad` has a
    row for each key that the pass has used, so PyTorch's own clipping, scaling and zeroing apply.
    """

    def __init__(
        self,
        width: int,
        optimizer: Optimizer = Adagrad(),  # noqa: B008
        *,
        padding_idx: int | None = None,
        scale: float = 0.05,
        seed: int = 0,
        max_bytes: int = 0,
        max_saved_bytes: int = 2 << 30,
    ) -> None:
        super().__init__()
        if not isinstance(optimizer, Optimizer):
            raise InvalidArgumentError(
                "an Embedding takes a width and an optimizer such as banyan.Adagrad(), and no "
                f"number of rows; it was given {optimizer!r} for the optimizer"
            )
        if not isinstance(width, int) or width < 1:
            raise InvalidArgumentError(
                f"a table's width must be a whole number from 1, not {width!r}"
            )
        self.optimizer = optimizer
        self.padding_idx = padding_idx
        self.max_saved_bytes = max_saved_bytes
        self.stand_in = Parameter(torch.empty(0, width))
        self._table = Table(width, scale=scale, seed=seed, max_bytes=max_bytes)
        self._shards: ShardTable | None = None
        # These rows replace the shards' from a load until the next step, and after closing.
        self._rows: Rows | None = None

    def extra_repr(self) -> str:
        return f"{self._table.width}, {self.optimizer}"

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the rows as they are now, and belongs to no job."""
        rows = self._all_rows() if self._shards is not None else self._rows
        own = super().__getstate__()  # type: ignore[no-untyped-call]
        return {**own, "_rows": rows, "_shards": None}

    def _look_up(self, keys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int | None]:
        """Returns the distinct rows, each key's index among them, and the padding row's index."""
        name = self._shards.name if self._shards is not None else type(self).__name__
        if not isinstance(keys, torch.Tensor):
            raise InvalidArgumentError(f"table {name!r}: keys are a tensor, not {type(keys)}")
        if keys.is_floating_point() or keys.is_complex() or keys.dtype == torch.bool:
            raise InvalidArgumentError(f"table {name!r}: keys are whole numbers, not {keys.dtype}")
        distinct, places = keys.to("cpu", torch.int64).unique(return_inverse=True)
        padded = self.padding_idx is not None and bool((distinct == self.padding_idx).any())
        if padded:
            # The padding's row comes last, and is in no gradient.
            real = distinct != self.padding_idx
            places = torch.where(real, real.cumsum(0) - 1, len(distinct) - 1)[places]
            distinct = distinct[real]
        if self._rows is not None:
            rows = self._rows.over(distinct, initial_rows(self._table, distinct))
        elif self._shards is not None:
            rows = self._shards.look_up(distinct)
        else:
            raise InvalidArgumentError(
                "a banyan.torch.Embedding has rows only once its model has a DistributedOptimizer, "
                "or once they have been loaded"
            )
        if self.stand_in.requires_grad and torch.is_grad_enabled():
            # The empty sum leads the backward pass on to `stand_in`, and so to its hooks.
            rows = rows + self.stand_in.sum().to(rows)
            rows.register_hook(partial(self._on_gradient, distinct))
        rows = functional.pad(rows, (0, 0, 0, 1)) if padded else rows
        return rows.to(keys.device), places.to(keys.device), len(distinct) if padded else None

    def _on_gradient(self, keys: torch.Tensor, gradient: torch.Tensor) -> None:
        if self._shards is None:
            raise InvalidArgumentError(
                "only a DistributedOptimizer can train a banyan.torch.Embedding"
            )
        self._shards.gradient.add(keys, gradient.detach())

    def _all_rows(self) -> Rows:
        if self._rows is not None:
            return self._rows
        return Rows.none(self._table.width) if self._shards is None else self._shards.read_values()

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Saves the keys and values under the names that an exported checkpoint has."""
        rows = self._all_rows()
        destination[f"{prefix}keys"] = rows.keys.clone()
        destination[f"{prefix}values"] = rows.values.clone() if rows is self._rows else rows.values

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Also loads the `weight` of a torch.nn.Embedding, whose row i gets the key i."""
        names = [f"{prefix}keys", f"{prefix}values"]
        if f"{prefix}weight" in state_dict and names[0] not in state_dict:
            names = [f"{prefix}weight"]
        unexpected_keys += [
            key for key in state_dict if key.startswith(prefix) and key not in names
        ]
        if missing := [name for name in names if name not in state_dict]:
            missing_keys += missing
            return
        values = state_dict[names[-1]]
        keys = state_dict[names[0]] if len(names) == 2 else torch.arange(len(values), device="cpu")
        if (
            keys.dtype != torch.int64
            or keys.ndim != 1
            or values.shape != (len(keys), self._table.width)
        ):
            error_msgs.append(
                f"{' and '.join(names)} must be int64 keys and a row of {self._table.width} for "
                f"each, not {keys.dtype} {list(keys.shape)} and {list(values.shape)}"
            )
        elif len((rows := Rows.summed([(keys, values)])).keys) < len(keys):
            error_msgs.append(f"{names[0]} has a key twice")
        else:
            self._rows = rows


class Embedding(TableModule):
    """Like torch.nn.Embedding, but any int64 is a key, and the rows are on Banyan's servers.

    The model needs a DistributedOptimizer. The servers step the rows with `optimizer`. A row has
    `width` floats, and starts uniform in [-scale, scale]. `padding_idx` gives zeros, untrained.
    """

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, keys: torch.Tensor) -> torch.Tensor:
        """Returns float32 rows of shape (*keys.shape, width), on the keys' device."""
        rows, places, _ = self._look_up(keys)
        return functional.embedding(places, rows)


class EmbeddingBag(TableModule):
    """Like torch.nn.EmbeddingBag, with rows that are kept and stepped as `Embedding`'s are."""

    def __init__(
        self,
        width: int,
        optimizer: Optimizer = Adagrad(),  # noqa: B008
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        scale: float = 0.05,
        seed: int = 0,
        max_bytes: int = 0,
        max_saved_bytes: int = 2 << 30,
    ) -> None:
        super().__init__(
            width,
            optimizer,
            padding_idx=padding_idx,
            scale=scale,
            seed=seed,
            max_bytes=max_bytes,
            max_saved_bytes=max_saved_bytes,
        )
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgumentError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        self.mode, self.include_last_offset = mode, include_last_offset

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        rows, places, padding = self._look_up(input)
        return functional.embedding_bag(
            places,
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )


def embeddings_of(model: torch.nn.Module) -> dict[str, TableModule]:
    modules = model.named_modules()
    return {name or "rows": each for name, each in modules if isinstance(each, TableModule)}
