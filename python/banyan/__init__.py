"""Banyan's client for NumPy and DLPack arrays. `banyan.torch` serves PyTorch."""

from banyan._declaration import Adam, AdamW, Sgd, Tensor
from banyan._errors import (
    BanyanError,
    InvalidArgumentError,
    PermissionDeniedError,
    RewoundError,
    TimedOutError,
)
from banyan._options import Options
from banyan._publisher import Publisher, Slice
from banyan._subscriber import Subscriber, Version
from banyan._worker import Attendance, Handle, Worker, join

__all__ = [
    "Adam",
    "AdamW",
    "Attendance",
    "BanyanError",
    "Handle",
    "InvalidArgumentError",
    "Options",
    "PermissionDeniedError",
    "Publisher",
    "RewoundError",
    "Sgd",
    "Slice",
    "Subscriber",
    "Tensor",
    "TimedOutError",
    "Version",
    "Worker",
    "join",
]
