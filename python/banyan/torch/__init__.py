"""Banyan for PyTorch: a backend, a hook for DDP, an optimizer on the shards, and their helpers."""

from banyan.torch import backend
from banyan.torch._attachment import Attachment, attach
from banyan.torch._embedding import Embedding, EmbeddingBag
from banyan.torch._hook import Hook, register
from banyan.torch._local_steps import LocalSteps
from banyan.torch._optimizer import DistributedOptimizer
from banyan.torch._profile import profile_layers

__all__ = [
    "Attachment",
    "DistributedOptimizer",
    "Embedding",
    "EmbeddingBag",
    "Hook",
    "LocalSteps",
    "attach",
    "backend",
    "profile_layers",
    "register",
]

backend.register()
