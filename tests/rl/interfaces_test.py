"""The plug-ins, with the official vLLM and verl. tools/try-rl runs it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from verl.checkpoint_engine import CheckpointEngineRegistry
from vllm.config.load import LoadConfig
from vllm.config.parallel import ParallelConfig
from vllm.config.weight_transfer import WeightTransferConfig
from vllm.distributed.weight_transfer import (
    WeightTransferEngineFactory,
    WeightTransferTrainerFactory,
)
from vllm.distributed.weight_transfer.base import ModuleSource, WeightSource
from vllm.distributed.weight_transfer.clients import HTTPVLLMWeightSyncClient
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.reload import record_metadata_for_reloading
from vllm.plugins import load_general_plugins

from support import free_port


class Rank(torch.nn.Module):
    """It has the second half of a weight's columns."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(400, 300), requires_grad=False)
        self.weight.weight_loader = lambda param, whole: param.data.copy_(whole.narrow(1, 300, 300))

    def load_weights(self, weights):
        for name, tensor in weights:
            if name == "weight":
                self.weight.weight_loader(self.weight, tensor)


class Client:
    """It does with an engine what vLLM's worker does."""

    def __init__(self, model):
        record_metadata_for_reloading(model)
        parallel = ParallelConfig(tensor_parallel_size=2, distributed_executor_backend="mp")
        self.engine = WeightTransferEngineFactory.create_engine(
            WeightTransferConfig(backend="banyan"),
            SimpleNamespace(parallel_config=parallel, model_config=None),
            torch.device("cpu"),
            model,
        )

    def init_weight_transfer_engine(self, init_info):
        self.engine.init_transfer_engine(self.engine.parse_init_info(init_info))

    def start_weight_update(self):
        self.engine.start_weight_update()

    def update_weights(self, update_info):
        self.engine.receive_weights(self.engine.parse_update_info(update_info))

    def finish_weight_update(self, weight_version=None):
        self.engine.finish_weight_update()


class Gathered(WeightSource):
    def __init__(self, module):
        self._inner = ModuleSource(module)

    metadata = None

    def iter_full(self):
        return self._inner.iter_full()


@pytest.mark.parametrize("source", [ModuleSource, Gathered])
def test_vllm_finds_the_engines_and_a_rank_takes_only_its_slice(daemons, source):
    load_general_plugins()
    assert (
        type(get_model_loader(LoadConfig(load_format="banyan"))).__module__ == "banyan.vllm._worker"
    )
    from banyan.vllm import TrainerInitInfo

    trained, rank = torch.nn.Linear(600, 400), Rank()
    client = Client(rank)
    engine = WeightTransferTrainerFactory.trainer_init(
        TrainerInitInfo(rank=0), client=client, source=source(trained)
    )
    for step in range(3):
        trained.weight.data[step] = step
        engine.send_weights()
        assert torch.equal(rank.weight, trained.weight[:, 300:])
    received = max(
        each["received_tensor_bytes"] for each in daemons.status()["feeds"][0]["subscribers"]
    )
    assert received < 0.52 * trained.weight.nbytes
    client.engine.shutdown()
    engine.shutdown()


def test_a_replica_that_does_not_answer_is_passed_over_and_one_that_fails_is_not():
    from banyan.vllm import TrainerInitInfo

    absent = HTTPVLLMWeightSyncClient(f"http://127.0.0.1:{free_port()}")
    clients = [absent]
    engine = WeightTransferTrainerFactory.trainer_init(
        TrainerInitInfo(rank=0), client=clients, source=ModuleSource(torch.nn.Linear(2, 2))
    )
    with pytest.warns(RuntimeWarning, match="lacks version 1"):
        engine.send_weights()
    assert engine.unreached == [absent]
    clients[0] = SimpleNamespace(init_weight_transfer_engine=lambda info: info["missing"])
    with pytest.raises(KeyError):
        engine.send_weights()
    engine.shutdown()


@pytest.mark.parametrize("all_ranks", [False, True])
def test_verl_finds_the_engine_and_rollouts_get_each_update(all_ranks):
    def new(**keywords):
        return CheckpointEngineRegistry.new(
            "banyan", bucket_size=1 << 20, all_ranks=all_ranks, **keywords
        )

    async def received(engine):
        return [(name, tensor.tolist()) async for name, tensor in engine.receive_weights()]

    actors, rollouts = [new(is_master=rank == 0) for rank in range(2)], [new()]
    for step in range(3):
        if step == 2:
            rollouts.append(new(node="added"))
        # These are the steps of verl's CheckpointEngineManager.
        metadata = [each.prepare() for each in actors + rollouts]
        topology = type(actors[0]).build_topology(len(actors), len(rollouts), metadata)
        for group, keywords in zip((actors, rollouts), topology, strict=True):
            for rank, each in enumerate(group):
                each.init_process_group(**{name: values[rank] for name, values in keywords.items()})
        weights = [
            ("z", torch.randn(5, 3)),
            ("a", torch.tensor(step)),
            ("one row", torch.randn(1, 2)),
        ]
        work = [each.send_weights(iter(weights), global_steps=step) for each in actors]
        with ThreadPoolExecutor(4) as threads:
            results = list(threads.map(asyncio.run, work + [received(each) for each in rollouts]))
        assert results[2:] == [[(name, each.tolist()) for name, each in weights]] * len(rollouts)
        for each in actors + rollouts:
            each.finalize()
    for each in rollouts + actors[::-1]:
        each.close()
