"""Trainer, Accelerate and Lightning at their defaults: stopped and resumed, beside plain DDP."""

import os
import shutil
from unittest import mock

import accelerate
import lightning
import pytest
import safetensors.torch
import torch
import transformers
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import banyan
from banyan.torch import DistributedOptimizer, attach
from models import line
from support import EXAMPLES, output_of, run_ranks, torchrun

WAYS = ["hook", "optimizer"]


@pytest.fixture(autouse=True)
def plain_cpu(monkeypatch):
    """Trainer resumes on "cpu:0", which PyTorch 2.8 cannot load to, with or without Banyan."""
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "cpu")


def tiny_gpt():
    transformers.set_seed(0)
    return GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=2, n_head=2))


def sentences():
    rows = torch.randint(50, (96, 8), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": row, "labels": row} for row in rows]


def adamw(model):
    """A small eps would turn the rounding of tiny gradients into whole steps."""
    return torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4)


def under_trainer(way, folder, steps):
    model = tiny_gpt()
    optimizer = adamw(model)
    if way == "hook":
        attach(model)
    elif way == "optimizer":
        optimizer = DistributedOptimizer(optimizer, model)
    arguments = TrainingArguments(
        folder, max_steps=steps, gradient_accumulation_steps=2, use_cpu=True
    )
    trainer = Trainer(model, arguments, train_dataset=sentences(), optimizers=(optimizer, None))
    trainer.train(resume_from_checkpoint=any(folder.glob("checkpoint-*")))
    return model, optimizer


def under_accelerate(way, folder, steps):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = tiny_gpt()
    optimizer = adamw(model)
    if way == "hook":
        attach(model)
    elif way == "optimizer":
        optimizer = DistributedOptimizer(optimizer, model)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=40)
    loader = torch.utils.data.DataLoader(sentences(), batch_size=4)
    net, stepper, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
    done = 0
    if (folder / "state").exists():
        accelerator.load_state(folder / "state")
        done = steps // 2
    for batch in list(loader)[2 * done : 2 * steps]:
        with accelerator.accumulate(net):
            accelerator.backward(net(**batch).loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(net.parameters(), 1.0)
            stepper.step()
            schedule.step()
            stepper.zero_grad()
    accelerator.save_state(folder / "state", safe_serialization=False)
    accelerator.wait_for_everyone()
    return model, optimizer


class Lit(lightning.LightningModule):
    def __init__(self, way):
        super().__init__()
        self.net, self.way = tiny_gpt(), way

    def training_step(self, batch):
        torch.manual_seed(int(batch["labels"].sum()))
        return self.net(**batch).loss

    def configure_optimizers(self):
        optimizer = adamw(self)
        if self.way == "optimizer":
            optimizer = DistributedOptimizer(optimizer, self)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def under_lightning(way, folder, steps):
    model = Lit(way)
    if way == "hook":
        attach(model)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        max_epochs=steps // 3,
        accumulate_grad_batches=2,
        gradient_clip_val=1.0,
        default_root_dir=folder,
    )
    saved = next(folder.rglob("*.ckpt"), None)
    trainer.fit(model, torch.utils.data.DataLoader(sentences(), batch_size=8), ckpt_path=saved)
    return model, trainer.optimizers[0]


@pytest.mark.parametrize("framework", [under_trainer, under_accelerate, under_lightning])
def test_a_framework_gives_ddps_weights(framework, tmp_path):
    def run(way, steps):
        def body(rank):
            os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE="2")
            fallback = "banyan.torch._mean_stepper.allreduce_hook"
            with mock.patch(fallback, side_effect=AssertionError("Gloo has averaged too")):
                model, optimizer = framework(way, tmp_path / way, steps)
            # Each of the three steps in this process has had one round that averages.
            rounds = [worker.round for worker in banyan._worker._open]
            assert rounds == {"none": [], "hook": [3]}.get(way, rounds)
            assert way != "optimizer" or (optimizer.steps == steps and rounds[0] < 12)
            return {name: each.numpy() for name, each in model.state_dict().items()}

        first, second = run_ranks(body, "aa")
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        return first

    for steps in (3, 6):
        wanted = run("none", steps)
        for way in WAYS:
            torch.testing.assert_close(
                run(way, steps),
                wanted,
                rtol=1e-4,
                atol=5e-6,
                msg=lambda text, way=way: f"{way}: {text}",
            )


@pytest.mark.parametrize("lora", [False, True])
def test_distilgpt2_from_the_hub_is_fine_tuned_stopped_and_resumed(lora, spawn, tmp_path):
    def run(way):
        flags = [tmp_path / way, f"--banyan={way}", *(["--lora"] if lora else [])]
        weights = []
        for steps in (2, 4):
            output_of(
                spawn(
                    *torchrun(
                        "--nproc-per-node=2", EXAMPLES / "trainer.py", *flags, f"--steps={steps}"
                    )
                ),
                600,
            )
            weights.append(
                safetensors.torch.load(next((tmp_path / way).glob("*.safetensors")).read_bytes())
            )
        shutil.rmtree(tmp_path / way)
        return weights

    halfway, wanted = run("none")
    torch.testing.assert_close(run("hook")[1], wanted, rtol=0, atol=0)
    torch.testing.assert_close(run("optimizer")[1], wanted, rtol=0, atol=3e-6)
    assert all((halfway[name] - each).abs().max() > 2e-5 for name, each in wanted.items())


def test_attach_serves_each_new_ddp_and_never_lets_ranks_train_alone():
    def body(rank):
        distributed.init_process_group("gloo")
        model, _ = line(0)
        attach(model)
        with pytest.raises(
            banyan.InvalidArgumentError, match="each of the 2 ranks would train alone"
        ):
            model(torch.ones(1)).backward()
        for rounds in (1, 2):
            model.zero_grad()
            outer = DistributedDataParallel(model)
            outer(torch.tensor([1.0 + 2 * rank])).backward()
            assert model.weight.grad == 2
            assert [worker.round for worker in banyan._worker._open] == [rounds]

    run_ranks(body, "ab")
