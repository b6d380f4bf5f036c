"""Banyan for PyTorch: a hook for DDP, an optimizer on the shards, and what goes with them."""

from banyan.torch._embedding import Embedding
from banyan.torch._hook import Hook, register
from banyan.torch._local_steps import LocalSteps
from banyan.torch._optimizer import DistributedOptimizer
from banyan.torch._profile import profile_layers

__all__ = ["DistributedOptimizer", "Embedding", "Hook", "LocalSteps", "profile_layers", "register"]
