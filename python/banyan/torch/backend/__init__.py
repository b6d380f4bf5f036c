"""The backend for torch.distributed: `init_process_group("banyan")`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import distributed

from banyan._errors import BanyanError
from banyan._options import Settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from banyan import _keywords

NAME = "banyan"


class Options:
    """Pass Banyan's options in this, as the `pg_options` of `init_process_group` or `new_group`.

    `compression` applies to that group alone. The other options apply to the whole process, and are
    read from its first group.
    """

    def __init__(self, **options: Unpack[_keywords.Options]) -> None:
        self.settings = Settings.of(options)


def _create(where: Any, options: object) -> Any:
    if not hasattr(distributed, "BackendBase"):
        raise BanyanError(
            f"PyTorch {torch.__version__} takes no backend that is written in Python; "
            "install PyTorch 2.16, or use `banyan.torch.attach` beside Gloo or NCCL"
        )
    from banyan.torch.backend._backend import Backend

    # Frameworks pass NCCL's options to whichever backend there is.
    return Backend(where, options.settings if isinstance(options, Options) else Settings({}))


def register() -> None:
    """Registers the backend. PyTorch's entry point and `import banyan.torch` both call it."""
    if distributed.is_available():
        distributed.Backend.register_backend(
            NAME, _create, extended_api=True, devices=["cpu", "cuda"]
        )
