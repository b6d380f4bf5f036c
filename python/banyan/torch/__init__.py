"""Banyan for PyTorch: a hook for DistributedDataParallel, and an optimizer on the shards."""

from banyan.torch._hook import Hook, register
from banyan.torch._optimizer import DistributedOptimizer

__all__ = ["DistributedOptimizer", "Hook", "register"]
