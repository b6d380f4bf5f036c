"""Banyan for PyTorch: a hook for DDP, an optimizer on the shards, local steps and embeddings."""

from banyan.torch._embedding import Embedding
from banyan.torch._hook import Hook, register
from banyan.torch._local_steps import LocalSteps
from banyan.torch._optimizer import DistributedOptimizer

__all__ = ["DistributedOptimizer", "Embedding", "Hook", "LocalSteps", "register"]
