"""An FSDP2 trainer that sends each step's weights to running vLLM replicas.

VLLM_SERVER_DEV_MODE=1 vllm serve MODEL --weight-transfer-config '{"backend": "banyan"}'
torchrun --nproc-per-node 2 examples/vllm_trainer.py MODEL http://localhost:8000

A replica may die and come back, and then has the next step's weights.
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
import torch
from torch import distributed
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer
from vllm.distributed.weight_transfer import WeightTransferTrainerFactory
from vllm.distributed.weight_transfer.base import ModuleSource
from vllm.distributed.weight_transfer.clients import HTTPVLLMWeightSyncClient

from banyan.vllm import TrainerInitInfo

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("replicas", nargs="+", metavar="URL")
parser.add_argument("--steps", type=int, default=3)
parser.add_argument("--save", type=Path, help="also save each step's model in this folder")
parser.add_argument("--ask", action="store_true", help="wait for a line of input before each step")
arguments = parser.parse_args()


@contextmanager
def paused(urls: list[str]) -> Iterator[None]:
    def tell(verb: str) -> None:
        for url in urls:
            with suppress(requests.ConnectionError):
                requests.post(f"{url}/{verb}", timeout=300).raise_for_status()

    tell("pause")
    yield
    tell("resume")


distributed.init_process_group()
rank = distributed.get_rank()
model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
for layer in model.model.layers:
    fully_shard(layer)
fully_shard(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
text = AutoTokenizer.from_pretrained(arguments.model)("A banyan is a fig.", return_tensors="pt")

engine = WeightTransferTrainerFactory.trainer_init(
    TrainerInitInfo(rank=rank, dtype=torch.bfloat16),
    client=[HTTPVLLMWeightSyncClient(url) for url in arguments.replicas],
    source=ModuleSource(model),
)
for step in range(1, arguments.steps + 1):
    if arguments.ask and rank == 0:
        input()
    model(**text, labels=text.input_ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    with paused(arguments.replicas if rank == 0 else []):
        engine.send_weights()
    if arguments.save:
        whole = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
        if rank == 0:
            torch.save(whole, arguments.save / f"step-{step}.pt")
    if rank == 0:
        print(f"step {step} has missed {len(engine.unreached)} replicas", flush=True)
engine.shutdown()
distributed.destroy_process_group()
