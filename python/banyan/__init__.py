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
from banyan._pieces import Part, Slice
from banyan._publisher import Publisher
from banyan._scheduler import Scheduler
from banyan._subscriber import Subscriber
from banyan._version import Version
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
    "Part",
    "PermissionDeniedError",
    "Publisher",
    "RewoundError",
    "Scheduler",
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
