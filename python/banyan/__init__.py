"""Banyan's client for NumPy and DLPack arrays. `banyan.torch` serves PyTorch."""

from banyan._declaration import Adagrad, Adam, AdamW, Sgd, Table, Tensor
from banyan._errors import (
    BanyanError,
    InvalidArgumentError,
    PermissionDeniedError,
    RewoundError,
    TableFullError,
    TimedOutError,
)
from banyan._keywords import Options
from banyan._publisher import Publisher, Slice
from banyan._subscriber import Subscriber, Version
from banyan._worker import Attendance, Handle, Worker, join

__all__ = [
    "Adagrad",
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
    "Table",
    "TableFullError",
    "Tensor",
    "TimedOutError",
    "Version",
    "Worker",
    "join",
]
