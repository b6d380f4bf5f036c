"""A small transformer trains on Banyan's backend as it does on Gloo, however it is parallelised."""

import accelerate
import pytest
import torch
import transformers
from torch import distributed as dist
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import banyan.torch  # noqa: F401
from support import run_ranks

pytestmark = pytest.mark.skipif(not hasattr(dist, "BackendBase"), reason="PyTorch is too old")

torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.


def tiny_llama():
    """Its layers are large enough for the trees, and its odd vocabulary needs padding."""
    transformers.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=101, num_hidden_layers=2, **sizes))


def adamw(model):
    """A small eps would turn the rounding of tiny gradients into whole steps."""
    return torch.optim.AdamW(model.parameters(), 0.01, eps=1e-3, foreach=False)


def tokens(seed, rows=8):
    return torch.randint(101, (rows, 32), generator=torch.Generator().manual_seed(seed))


def train(model, optimizer, replica, steps=range(3)):
    for step in steps:
        batch = tokens(100 * step + replica)
        optimizer.zero_grad()
        model(input_ids=batch, labels=batch).loss.backward()
        optimizer.step()
    return model


def sharded(shape, names=None):
    mesh, model = init_device_mesh("cpu", shape, mesh_dim_names=names), tiny_llama()
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    return model


def ddp(rank, folder):
    model = DistributedDataParallel(tiny_llama(), bucket_cap_mb=0.1)
    return train(model, adamw(model), rank)


def fsdp(rank, folder):
    model = sharded((4,))
    return train(model, adamw(model), rank)


def hsdp(rank, folder):
    model = sharded((2, 2), ("replicate", "shard"))
    return train(model, adamw(model), rank)


def tensor_parallel(rank, folder):
    mesh, model = init_device_mesh("cpu", (4,)), tiny_llama()
    columns = [f"self_attn.{each}_proj" for each in "qkv"] + ["mlp.gate_proj", "mlp.up_proj"]
    plan = {name: ColwiseParallel() for name in columns}
    plan |= {name: RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")}
    for layer in model.model.layers:
        parallelize_module(layer, mesh, plan)
    return train(model, adamw(model), 0)


def resumed_on_another_mesh(rank, folder):
    model = sharded((4,))
    train(model, optimizer := adamw(model), rank)
    checkpoint.save({"state": list(get_state_dict(model, optimizer))}, checkpoint_id=folder)
    model = sharded((2, 2), ("replicate", "shard"))
    weights, moments = state = list(get_state_dict(model, optimizer := adamw(model)))
    checkpoint.load({"state": state}, checkpoint_id=folder)
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    return train(model, optimizer, rank, range(3, 5))


def under_accelerate(rank, folder):
    accelerator, model = accelerate.Accelerator(cpu=True), tiny_llama()
    model, optimizer = accelerator.prepare(model, adamw(model))
    assert accelerator.gather(torch.tensor([rank])).tolist() == [0, 1, 2, 3]
    return train(model, optimizer, rank)


def under_trainer(rank, folder):
    model = tiny_llama()
    arguments = TrainingArguments(folder, max_steps=3, use_cpu=True)
    rows = [{"input_ids": row, "labels": row} for row in tokens(0, 96)]
    trainer = Trainer(model, arguments, train_dataset=rows, optimizers=(adamw(model), None))
    trainer.train()
    assert isinstance(trainer.model_wrapped, DistributedDataParallel)
    return model


@pytest.mark.parametrize(
    "way",
    [ddp, fsdp, hsdp, tensor_parallel, resumed_on_another_mesh, under_accelerate, under_trainer],
)
def test_training_matches_gloos(way, tmp_path):
    def on(backend):
        def body(rank):
            dist.init_process_group(backend)
            model = way(rank, tmp_path / backend)
            assert dist.get_backend() == backend
            whole = [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]
            return torch.cat([each.detach().flatten() for each in whole]).numpy()

        return [torch.from_numpy(each) for each in run_ranks(body, "aabc")]

    ours, theirs = on("banyan"), on("gloo")
    untrained = torch.cat([each.detach().flatten() for each in tiny_llama().parameters()])
    assert (theirs[0] - untrained).abs().max() > 0.005
    for rank in range(4):
        torch.testing.assert_close(ours[rank], theirs[rank], rtol=0, atol=2e-6)
