"""An embedding whose rows are on the shards."""

from functools import partial

import torch

from banyan._declaration import Adagrad, Optimizer, Table
from banyan._errors import InvalidArgumentError
from banyan._worker import Worker


class Embedding(torch.nn.Module):
    """A row of `width` floats for every 64-bit key, in a model under a DistributedOptimizer.

    It has no parameter. The shards step its rows with `optimizer`, which may be replaced by one
    with another learning rate. Rows start uniform in [-scale, scale].
    """

    def __init__(
        self,
        width: int,
        optimizer: Optimizer = Adagrad(),  # noqa: B008
        *,
        scale: float = 0.05,
        seed: int = 0,
        max_bytes: int = 0,
    ) -> None:
        super().__init__()
        if not isinstance(optimizer, Optimizer):
            raise InvalidArgumentError(
                "an Embedding takes a width and an optimizer such as banyan.Adagrad(), and no "
                f"number of rows; it was given {optimizer!r} for the optimizer"
            )
        self.optimizer = optimizer
        self._table = Table(width, scale=scale, seed=seed, max_bytes=max_bytes)
        self._place: tuple[Worker, str] | None = None
        self._gradients: list[tuple[torch.Tensor, torch.Tensor]] = []

    def forward(self, keys: torch.Tensor) -> torch.Tensor:
        """Float32 rows on the keys' device, with one more dimension."""
        if self._place is None:
            raise InvalidArgumentError(
                "a banyan.torch.Embedding has rows only once its model has a DistributedOptimizer"
            )
        worker, name = self._place
        if not isinstance(keys, torch.Tensor):
            raise InvalidArgumentError(f"table {name!r}: keys are a tensor, not {type(keys)}")
        if keys.is_floating_point() or keys.is_complex() or keys.dtype == torch.bool:
            raise InvalidArgumentError(f"table {name!r}: keys are whole numbers, not {keys.dtype}")
        flat = keys.to("cpu", torch.int64, copy=True).reshape(-1)
        rows = torch.empty(len(flat), self._table.width, dtype=torch.float32, device="cpu")
        worker.lookup(name, flat, rows).wait()
        if torch.is_grad_enabled():
            rows.requires_grad_().register_hook(partial(self._on_gradient, flat))
        return rows.view(*keys.shape, self._table.width).to(keys.device, copy=True)

    def extra_repr(self) -> str:
        return f"{self._table.width}, {self.optimizer}"

    def _on_gradient(self, keys: torch.Tensor, gradient: torch.Tensor) -> None:
        self._gradients.append((keys, gradient.detach()))

    def _push(self) -> None:
        gradients, self._gradients = self._gradients, []
        if not gradients or self._place is None:
            return
        worker, name = self._place
        keys, rows = (torch.cat(each) for each in zip(*gradients, strict=True))
        if not rows.sum().isfinite():
            raise InvalidArgumentError(f"table {name!r}: its gradient is not finite")
        worker.push_rows(name, keys, rows)


def embeddings_of(model: torch.nn.Module) -> dict[str, Embedding]:
    modules = model.named_modules()
    return {name or "rows": each for name, each in modules if isinstance(each, Embedding)}
