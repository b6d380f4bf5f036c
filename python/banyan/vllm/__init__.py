"""Banyan as vLLM's weight-transfer engine, and as its loader. docs/rl.md says how to use them."""

from vllm.distributed.weight_transfer.factory import (
    WeightTransferEngineFactory,
    WeightTransferTrainerFactory,
)

from banyan.vllm._trainer import TrainerEngine, TrainerInitInfo

__all__ = ["TrainerEngine", "TrainerInitInfo", "register"]

_NAME = "banyan"

# vLLM loads no plug-in in a trainer's process, which imports this module for TrainerInitInfo.
WeightTransferTrainerFactory.register_engine(_NAME, TrainerEngine)


def register() -> None:
    """Registers the engine and the loader. vLLM calls this in each process, perhaps repeatedly."""
    from vllm.model_executor.model_loader import register_model_loader

    from banyan.vllm._worker import Loader, WorkerEngine

    if _NAME not in WeightTransferEngineFactory._registry:
        WeightTransferEngineFactory.register_engine(_NAME, WorkerEngine)
        register_model_loader(_NAME)(Loader)
