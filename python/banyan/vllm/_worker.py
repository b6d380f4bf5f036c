"""The two classes that vLLM makes in each of its workers."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from vllm.config import get_current_vllm_config
from vllm.distributed.weight_transfer.base import WeightTransferEngine, WeightTransferUpdateInfo
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
)
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.model_executor.model_loader.reload import (
    finalize_layerwise_reload,
    initialize_layerwise_reload,
)

from banyan._errors import BanyanError
from banyan.vllm._replica import Replica

# The engine goes on with the loader's subscriber, so that its first update is only changes.
_replicas: WeakKeyDictionary[torch.nn.Module, Replica] = WeakKeyDictionary()


def _replica_of(model: torch.nn.Module, options: dict[str, Any], parallel: Any) -> Replica:
    replica = _replicas.get(model)
    if replica is not None and replica.options == options:
        return replica
    if replica is not None:
        replica.close()
    _replicas[model] = Replica(options, parallel)
    return _replicas[model]


def _repack_tied_heads(model: torch.nn.Module) -> None:
    """A reload skips a head that is tied to the embedding, but on a CPU it has a packed copy."""
    layers: list[Any] = [
        each
        for each in model.modules()
        if isinstance(getattr(each, "quant_method", None), UnquantizedEmbeddingMethod)
    ]
    users = Counter(each.weight.data_ptr() for each in layers)
    for each in layers:
        if isinstance(each, ParallelLMHead) and users[each.weight.data_ptr()] > 1:
            each.quant_method.process_weights_after_loading(each)


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):
    version: int | None = None  # None means the newest version, which must be new to the replica.
    run: str | None = None  # The version's metadata must have this `run`.


class WorkerEngine(WeightTransferEngine):
    """Loads new weights in a vLLM worker. The init info has `feed`, and a Subscriber's keywords."""

    init_info_cls = dict
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def init_transfer_engine(self, init_info: dict[str, Any]) -> None:
        _replica_of(self._default_model, init_info, self.parallel_config)

    def start_weight_update(self) -> None:
        """Does nothing before `receive_weights`, so the old weights stay if no version comes."""

    def receive_weights(self, update_info: UpdateInfo) -> None:
        replica = _replicas.get(self.model) or _replica_of(self.model, {}, self.parallel_config)
        with torch.device(self.device):
            initialize_layerwise_reload(self.model)
            try:
                replica.load(self.model, update_info.version, update_info.run)
            finally:
                finalize_layerwise_reload(self.model, self.model_config)
            _repack_tied_heads(self.model)

    def finish_weight_update(self) -> None:
        pass

    def shutdown(self) -> None:
        if (replica := _replicas.pop(self._default_model, None)) is not None:
            replica.close()


class Loader(BaseModelLoader):
    """Loads a replica's first weights from a feed. Its extra config is like the init info."""

    def download_model(self, model_config: Any) -> None:
        pass

    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        options = dict(self.load_config.model_loader_extra_config or {})
        loaded = _replica_of(model, options, get_current_vllm_config().parallel_config).load(model)
        # Quantised models have parameters that no checkpoint has, and some models do not say.
        if loaded is None or model_config.quantization is not None:
            return
        if missing := sorted({name for name, _ in model.named_parameters()} - set(loaded)):
            raise BanyanError(
                f"the feed's version lacks {len(missing)} of the model's weights: {missing[:5]}"
            )
