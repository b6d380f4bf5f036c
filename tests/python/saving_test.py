"""What the program loads counts, and the shards' state only where it asks for that."""

import copy
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import banyan
from banyan.torch import DistributedOptimizer, Embedding
from models import ConvNet, adamw, assert_same_state, bits, ddp, line, loss_of, new_model, sgd
from support import output_of, run_ranks, torchrun

NAMED = Path(__file__).parent / "fixtures/named-checkpoint"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BANYAN_CHECKPOINT_DIR", str(tmp_path / "shards"))
    return tmp_path / "shards"


def advance(model, optimizer, rank, steps):
    for step in steps:
        optimizer.zero_grad()
        loss_of(model, ConvNet, rank, step).backward()
        optimizer.step()


def descend(model, optimizer, steps):
    for _ in range(steps):
        model(torch.ones(1)).backward()
        optimizer.step()
    return model.weight.item()


@pytest.mark.parametrize("make", [sgd, adamw])
@pytest.mark.parametrize("average_first", [False, True])
def test_state_goes_back_and_forth_between_banyan_and_plain_pytorch(make, average_first):
    def body(rank):
        reference, model = ddp(new_model(ConvNet, 0)), new_model(ConvNet, 0)
        plain = make(reference)
        advance(reference, plain, rank, range(2))
        with DistributedOptimizer(make(model), model, average_first=average_first) as optimizer:
            model.load_state_dict(reference.module.state_dict())
            optimizer.load_state_dict(plain.state_dict())
            assert optimizer.steps == (2 if make is adamw else 0)
            for each in ((model, optimizer), (reference, plain)):
                advance(*each, rank, range(2, 5))
            saved = optimizer.state_dict()
        assert saved.keys() == {"state", "param_groups", "banyan_steps"}
        assert saved["param_groups"] == plain.state_dict()["param_groups"]
        torch.testing.assert_close(
            saved["state"], plain.state_dict()["state"], rtol=1e-4, atol=1e-6
        )
        outer = ddp(model)
        back = make(outer)
        back.load_state_dict(saved)
        for each in ((outer, back), (reference, plain)):
            advance(*each, rank, range(5, 7))
        assert_same_state(model, reference.module, rank)

    run_ranks(body, "aab")


def test_state_from_before_the_wrapping_counts():
    def body(rank):
        model, inner = line(0, momentum=0.5)
        descend(model, inner, 1)
        inner.zero_grad()
        with DistributedOptimizer(inner, model) as optimizer:
            assert descend(model, optimizer, 1) == -2.5
        with pytest.raises(banyan.InvalidArgumentError, match=r"save it before close\(\)"):
            optimizer.state_dict()

    run_ranks(body, "ab")


def test_going_back_in_time_repeats_the_run_bit_for_bit():
    def body(rank):
        model = new_model(ConvNet, rank)
        with DistributedOptimizer(adamw(model), model, deterministic=True) as optimizer:
            runs = []
            for first in (0, 3):
                saved = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
                for _ in range(2):
                    model.load_state_dict(saved[0])
                    optimizer.load_state_dict(saved[1])
                    assert optimizer.steps == first
                    advance(model, optimizer, rank, range(first, first + 3))
                    runs.append(bits(model.state_dict().values()))
            assert runs[0] == runs[1] != runs[2] == runs[3]

    run_ranks(body, "abc")


def test_another_optimizers_state_is_refused_by_name():
    def body(rank):
        model, inner = line(0, momentum=0.5)
        other = torch.optim.Adam(model.parameters())
        descend(model, other, 1)
        optimizer = DistributedOptimizer(inner, model)
        wrong = inner.state_dict() | {"state": other.state_dict()["state"]}
        with pytest.raises(ValueError, match=r"'weight'.*no 'momentum_buffer'"):
            optimizer.load_state_dict(wrong)
        with pytest.raises(ValueError, match=r"'weight'.*\[1, 1\].*\[3\]"):
            optimizer.load_state_dict(wrong | {"state": {0: {"momentum_buffer": torch.ones(3)}}})

    run_ranks(body, "a")


def test_a_resumed_run_goes_on_bit_for_bit_on_other_shards(tmp_path, monkeypatch):
    def run(until, name, hosts):
        def body(rank):
            model = new_model(ConvNet, 99 if (name, until) == ("broken", 7) else rank)
            with DistributedOptimizer(adamw(model), model, resume=True, deterministic=True) as opt:
                advance(model, opt, rank, range(opt.steps, until))
                assert opt.steps == until
            return bits(model.state_dict().values())

        monkeypatch.setenv("BANYAN_CHECKPOINT_DIR", str(tmp_path / name))
        return run_ranks(body, hosts)

    unbroken = run(7, "unbroken", "aa")
    run(3, "broken", "ab")
    assert run(7, "broken", "aa") == unbroken

    file = tmp_path / "model.safetensors"
    subprocess.run(["banyan", "checkpoint", "export", tmp_path / "broken", file], check=True)
    monkeypatch.delenv("BANYAN_CHECKPOINT_DIR")
    monkeypatch.setenv("BANYAN_START_FROM", str(file))

    def starts_from_the_export(rank):
        loaded, model = ConvNet(), ConvNet()
        loaded.load_state_dict(exported := safetensors.torch.load_file(file))
        assert exported["1.num_batches_tracked"].dtype == torch.int64
        with (
            pytest.warns(UserWarning, match="--start-from"),
            DistributedOptimizer(sgd(model), model),
        ):
            return [bits(each.state_dict().values()) for each in (loaded, model)]

    assert run_ranks(starts_from_the_export, "a") == [unbroken[:1] * 2]


def test_without_resume_the_models_weights_count_and_no_checkpoint_is_removed(folder, monkeypatch):
    monkeypatch.setenv("BANYAN_CHECKPOINT_ROUNDS", "1")

    def run(start, steps, **options):
        def body(rank):
            model, inner = line(start + rank, momentum=0.5)
            model.rows = Embedding(1, banyan.Sgd(1), scale=0)
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                optimizer = DistributedOptimizer(inner, model, **options)
            with optimizer:
                for _ in range(steps):
                    (model(torch.ones(1)) + model.rows(torch.tensor(start))).backward()
                    optimizer.step()
                rows = model.state_dict()["rows.keys"].tolist()
                return (
                    model.weight.item(),
                    rows,
                    optimizer.steps,
                    [str(each.message) for each in said],
                )

        results = run_ranks(body, "ab")
        assert results[0][:3] == results[1][:3]
        return results[0]

    assert run(0, 3) == (-4.25, [0], 3, [])
    first = set(folder.glob("round-*"))
    *second, (said,) = run(100, 2)
    assert second == [97.5, [100], 2]
    assert "step 3" in said and "resume=True" in said and max(first).name in said
    assert run(7, 1, resume=True) == (95.75, [7, 100], 3, [])
    assert (
        first < set(folder.glob("round-*")) and len(list(folder.glob("round-*"))) == len(first) + 3
    )


def test_two_models_keep_their_own_state_in_one_folder(folder):
    def body(rank):
        models = [line(100), line(-7)]
        optimizers = [DistributedOptimizer(inner, model, resume=True) for model, inner in models]
        weights = [
            descend(each[0], optimizer, 2)
            for each, optimizer in zip(models, optimizers, strict=True)
        ]
        for optimizer in optimizers:
            optimizer.close()
        return weights

    assert [run_ranks(body, "ab")[0] for _ in range(2)] == [[98, -9], [96, -11]]


def test_two_optimizers_of_one_model_each_resume_their_own_weights(folder):
    def body(rank):
        model = nn.ParameterList([torch.zeros(1), torch.zeros(1)])
        optimizers = [
            DistributedOptimizer(torch.optim.SGD([each], 1), model, resume=True) for each in model
        ]
        (model[0] + 2 * model[1]).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.close()
        return [each.item() for each in model]

    assert [run_ranks(body, "ab")[0] for _ in range(2)] == [[-1, -2], [-2, -4]]


def test_the_shards_buffers_are_those_of_the_last_step(folder):
    def body(rank):
        model = new_model(ConvNet, rank)
        with DistributedOptimizer(sgd(model), model, resume=True) as optimizer:
            counted = model[1].num_batches_tracked.item()
            advance(model, optimizer, rank, range(2))
            loss_of(model, ConvNet, rank, 9).backward()
        return counted

    assert [run_ranks(body, "ab") for _ in range(2)] == [[0, 0], [2, 2]]


def test_a_checkpoint_can_be_asked_for(folder):
    def body(rank):
        model, inner = line(0)
        with DistributedOptimizer(inner, model) as optimizer:
            descend(model, optimizer, 3)
            optimizer.checkpoint()
            file = folder / f"rank{rank}.safetensors"
            subprocess.run(["banyan", "checkpoint", "export", folder, file], check=True)
            return safetensors.torch.load_file(file)["weight"].item()

    assert run_ranks(body, "ab") == [-3, -3]


EXITS = """
import os, shutil, sys, torch, banyan.torch
model = torch.nn.Linear(1, 1)
sgd = torch.optim.SGD(model.parameters())
optimizer = banyan.torch.DistributedOptimizer(sgd, model, resume=True)
print(optimizer.steps)
if sys.argv[1] == "ruins":
    folder = os.environ["BANYAN_CHECKPOINT_DIR"]
    shutil.rmtree(folder)
    open(folder, "w").close()
model(torch.ones(1)).backward()
optimizer.step()
"""


def test_a_plain_exit_leaves_the_last_checkpoint_or_fails(folder):
    def run(what):
        return subprocess.run(
            [sys.executable, "-c", EXITS, what], capture_output=True, text=True, timeout=120
        )

    assert run("nothing").returncode == 0
    assert max(folder.glob("round-*")).name == "round-000000000002"
    ruined = run("ruins")
    assert (ruined.stdout, ruined.returncode) == ("1\n", 1)
    assert "no checkpoint of" in ruined.stderr


COUNTS = """
import os, sys, time, torch, banyan.torch
model = torch.nn.Linear(1, 1)
model.register_buffer("passes", torch.zeros(()))
sgd = torch.optim.SGD(model.parameters())
optimizer = banyan.torch.DistributedOptimizer(sgd, model, resume=True)
# The line goes in one write, because the ranks share standard output.
print(f"resumes {optimizer.steps} {int(model.passes)}" + os.linesep, end="", flush=True)
while optimizer.steps < 4:
    model.passes += 1
    model(torch.ones(1)).backward()
    if optimizer.steps == 2 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        if os.environ["RANK"] == "1":
            while not os.path.exists(sys.argv[1]):
                time.sleep(0.01)
            # The other rank's buffers are on their way to the shard.
            time.sleep(0.3)
            os._exit(1)
        open(sys.argv[1], "w").close()
    optimizer.step()
"""


def test_a_step_that_one_rank_never_takes_leaves_the_buffers_as_they_were(spawn, tmp_path):
    (program := tmp_path / "counts.py").write_text(COUNTS)
    command = torchrun("--nproc-per-node=2", "--max-restarts=1", program, tmp_path / "stepping")
    assert output_of(spawn(*command)).count("resumes 2 2") == 2


class Stored(nn.Module):
    """The fixture has three steps of it, and its optimizer's dictionary after the second."""

    def __init__(self, rows):
        super().__init__()
        torch.manual_seed(0)
        self.rows, self.norm, self.head = rows, nn.BatchNorm1d(3), nn.Linear(3, 1)

    def advance(self, optimizers, steps):
        for step in steps:
            self.zero_grad()
            rows = self.rows(torch.tensor([step, 5, 6, 7]))
            (
                self.head(self.norm(rows + torch.arange(12.0).view(4, 3).sin())) - 1
            ).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
        with torch.no_grad():
            return self.rows(torch.arange(8)), self.norm.state_dict(), self.head.state_dict()


@pytest.mark.parametrize("resume", [False, True])
def test_a_dictionary_that_only_names_a_checkpoint_loads_from_it_or_raises(folder, resume):
    shutil.copytree(NAMED / "shards", folder)

    def body(rank):
        plain = Stored(nn.Embedding.from_pretrained(torch.zeros(8, 3), freeze=False))
        dense = torch.optim.AdamW([*plain.norm.parameters(), *plain.head.parameters()], 0.1)
        wanted = plain.advance(
            [dense, torch.optim.Adagrad(plain.rows.parameters(), 0.1, 0, 0, 0.5)], range(5)
        )
        model = Stored(Embedding(3, banyan.Adagrad(0.1, 0, 0.5), scale=0))
        saved = json.loads((NAMED / "optimizer.json").read_text())
        with DistributedOptimizer(
            torch.optim.AdamW(model.parameters(), 0.1), model, resume=resume
        ) as optimizer:
            assert model.norm.num_batches_tracked == optimizer.steps == (3 if resume else 0)
            with pytest.raises(ValueError, match=r"only names.*round-000000000001; that is gone"):
                optimizer.load_state_dict(saved | {"banyan_steps": 1})
            model.load_state_dict(
                safetensors.torch.load_file(NAMED / "model.safetensors"), strict=False
            )
            optimizer.load_state_dict(saved)
            assert optimizer.steps == 2
            torch.testing.assert_close(
                model.advance([optimizer], range(2, 5)), wanted, rtol=1e-4, atol=1e-5
            )

    run_ranks(body, "ab")
