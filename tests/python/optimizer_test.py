import copy
import multiprocessing
import subprocess

import pytest
import safetensors.torch
import torch
from torch import nn

from banyan.torch import DistributedOptimizer
from models import (
    ConvNet,
    Transformer,
    adamw,
    assert_same_state,
    bits,
    ddp,
    loss_of,
    new_model,
    sgd,
    train,
)
from support import run_ranks


def compare(kind, make_optimizer, *, scaled=False, wrapping=None, options=None, **training):
    """Returns whether it averaged first, and how many steps the shards took."""

    def body(rank):
        model, reference = new_model(kind, rank), ddp(new_model(kind, rank), **(wrapping or {}))
        scalers = [torch.amp.GradScaler("cpu", enabled=scaled) for _ in range(2)]
        inner = make_optimizer(model)
        with DistributedOptimizer(inner, model, **(options or {})) as optimizer:
            ours = train(model, optimizer, kind, rank, scaler=scalers[0], **training)
            theirs = train(
                reference, make_optimizer(reference), kind, rank, scaler=scalers[1], **training
            )
            assert ours == theirs
            assert_same_state(model, reference.module, rank)
            assert not inner.state and not optimizer.state
            return optimizer.averages_first, optimizer.steps, bits(model.state_dict().values())

    results = run_ranks(body, "aabc")
    assert all(each == results[0] for each in results)
    return results[0][:2]


@pytest.mark.parametrize(("kind", "make_optimizer"), [(ConvNet, sgd), (Transformer, adamw)])
@pytest.mark.parametrize("average_first", [None, False, True])
def test_it_trains_as_plain_ddp_does(kind, make_optimizer, average_first):
    options = {"average_first": average_first}
    assert compare(kind, make_optimizer, options=options) == (bool(average_first), 20)


def test_accumulation_needs_no_second_round():
    assert compare(Transformer, sgd, passes=3) == (False, 20)


def test_clipping_sees_the_mean_gradient():
    assert compare(ConvNet, adamw, clip=0.1) == (True, 20)


@pytest.mark.parametrize("spoil", [0, 5])
def test_every_rank_skips_the_step_when_one_overflows(spoil):
    assert compare(Transformer, sgd, scaled=True, spoil=spoil) == (True, 19)


class Awkward(ConvNet):
    """With frozen and unused weights, one that only some ranks use, and channels last."""

    def __init__(self):
        super().__init__()
        self[0].weight.requires_grad_(False)
        self.never, self.sometimes = (nn.Parameter(torch.randn(7)) for _ in range(2))
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs):
        return super().forward(inputs) + (self.sometimes if inputs.sum() > 25 else 0)


@pytest.mark.parametrize("average_first", [False, True])
def test_frozen_unused_and_permuted_weights(average_first):
    options = {"average_first": average_first}
    compare(Awkward, sgd, wrapping={"find_unused_parameters": True}, options=options)


def looks_for_overflow(model, optimizer):
    assert all(each.grad is None or each.grad.isfinite().all() for each in model.parameters())


def clips_through_data(model, optimizer):
    model[0].weight.grad.data.clamp_(-1e3, 1e3)


def moves_a_buffer(model, optimizer):
    next(model.buffers()).add_(0.1)


@pytest.mark.parametrize(
    ("between", "averages_first"),
    [(looks_for_overflow, True), (clips_through_data, True), (moves_a_buffer, False)],
)
def test_the_wrapped_optimizers_hooks_run_and_see_what_they_would_under_ddp(
    between, averages_first
):
    def hooked(model):
        optimizer = sgd(model)
        own = getattr(model, "module", model)
        optimizer.register_step_pre_hook(lambda *_: between(own, optimizer))
        return optimizer

    assert compare(ConvNet, hooked) == (averages_first, 20)


def test_a_weight_that_rests_keeps_its_momentum_where_gradients_are_zeroed():
    def body(rank):
        def last_values(wrap):
            model = nn.ParameterList([torch.ones(1), torch.ones(1)])
            optimizer = wrap(torch.optim.SGD(model.parameters(), 0.5, momentum=0.5), model)
            for step in range(4):
                optimizer.zero_grad(set_to_none=False)
                (model[0] + (model[1] if step == 1 else 0)).backward()
                optimizer.step()
            return [each.item() for each in model]

        assert last_values(DistributedOptimizer) == last_values(lambda inner, _: inner)

    run_ranks(body, "a")


def test_step_returns_at_once_and_any_use_of_a_weight_waits():
    stepped = multiprocessing.get_context("fork").Event()

    def body(rank):
        model = nn.Linear(3, 1, bias=False)
        nn.init.zeros_(model.weight)
        inner = torch.optim.SGD(model.parameters(), lr=1)
        with DistributedOptimizer(inner, model, average_first=False) as optimizer:
            assert rank == 0 or stepped.wait(60)
            model(torch.full((3,), 1.0 + 2 * rank)).backward()
            assert (model.weight == 0).all()
            optimizer.step()
            optimizer.zero_grad()
            model.zero_grad(set_to_none=False)
            stepped.set()
            kept = copy.deepcopy(model).weight if rank == 1 else torch.cat([model.weight])
            assert kept.tolist() == [[-2] * 3]
            assert type(model.weight) is nn.Parameter

    run_ranks(body, "ab")


def test_others_go_on_with_the_right_divisor_when_a_rank_runs_out_of_batches():
    def body(rank):
        model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(model.weight)
        inner = torch.optim.SGD(model.parameters(), lr=1)
        with DistributedOptimizer(inner, model, min_workers=2) as optimizer:
            for _ in range(2 if rank == 0 else 4):
                model(torch.tensor([6.0 * rank])).backward()
                optimizer.step()
        return model.weight.item()

    assert run_ranks(body, "abc") == [-12, -30, -30]


def test_a_saved_run_goes_on_bit_for_bit(tmp_path, monkeypatch):
    saved = tmp_path / "saved.pt"

    def run(until, folder, resumes=False):
        def body(rank):
            model = new_model(ConvNet, rank)
            with DistributedOptimizer(adamw(model), model, deterministic=True) as optimizer:
                schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
                parts = (model, optimizer, schedule)
                for part, state in zip(parts, torch.load(saved) if resumes else (), strict=False):
                    part.load_state_dict(state)
                while optimizer.steps < until:
                    loss_of(model, ConvNet, rank, optimizer.steps).backward()
                    optimizer.step()
                    schedule.step()
                states = [part.state_dict() for part in parts]
                if rank == 0 and not resumes:
                    torch.save(states, saved)
                with pytest.raises(ValueError, match=f"step 99.*at step {until}"):
                    optimizer.load_state_dict(states[1] | {"banyan_steps": 99})
            return bits(model.state_dict().values())

        monkeypatch.setenv("BANYAN_CHECKPOINT_DIR", str(tmp_path / folder))
        return run_ranks(body, "ab")

    unbroken = run(7, "unbroken")
    run(3, "broken")
    assert run(7, "broken", resumes=True) == unbroken

    def load_export(rank):
        file = tmp_path / "model.safetensors"
        subprocess.run(["banyan", "checkpoint", "export", tmp_path / "broken", file], check=True)
        model = ConvNet()
        model.load_state_dict(safetensors.torch.load_file(file))
        return bits(model.state_dict().values())

    assert run_ranks(load_export, "a") == unbroken[:1]


@pytest.mark.parametrize("order", [1, -1])
def test_shards_that_are_ahead_of_the_programs_checkpoint_count(order, tmp_path, monkeypatch):
    monkeypatch.setenv("BANYAN_CHECKPOINT_DIR", str(tmp_path / "shards"))

    def body(rank):
        model = nn.Linear(1, 1, bias=False)
        nn.init.ones_(model.weight)
        with DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.25), model) as optimizer:
            if optimizer.steps > 0:
                with pytest.warns(UserWarning, match="given step 1.*at step 3"):
                    for part, state in list(
                        zip((model, optimizer), torch.load(tmp_path / "own"), strict=True)
                    )[::order]:
                        part.load_state_dict(state)
            for _ in range(3):
                model(torch.ones(1)).square().backward()
                optimizer.step()
                if optimizer.steps == 1:
                    torch.save([model.state_dict(), optimizer.state_dict()], tmp_path / "own")
        return model.weight.item()

    assert [run_ranks(body, "a") for _ in range(2)] == [[1 / 8], [1 / 64]]


def test_a_compiled_model_sees_every_step():
    def body(rank):
        model = nn.Linear(1, 1, bias=False)
        nn.init.ones_(model.weight)
        with DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.25), model) as optimizer:
            compiled = torch.compile(model, backend="aot_eager")
            for _ in range(4):
                compiled(torch.ones(1)).square().backward()
                optimizer.step()
        return model.weight.item()

    assert run_ranks(body, "ab") == [1 / 16] * 2


def backward(model):
    model(torch.ones(2)).sum().backward()


def clips(model, optimizer):
    backward(model)
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()


def scales(model, optimizer):
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(model(torch.ones(2)).sum()).backward()
    scaler.step(optimizer)


def changes_rate_late(model, optimizer):
    backward(model)
    optimizer.param_groups[0]["lr"] /= 2
    optimizer.step()


def cycles_momentum(model, optimizer):
    optimizer.param_groups[0]["momentum"] = 0.5
    backward(model)


def loads_weights(model, optimizer):
    model.load_state_dict(nn.Linear(2, 2).state_dict())
    backward(model)


def changes_shape(model, optimizer):
    model.bias.data = torch.zeros(1, 2)
    model.bias.grad = torch.zeros(1, 2)
    optimizer.step()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (clips, r"tensor '\w+'.*clipping.*average_first=True"),
        (scales, "GradScaler.*average_first=True"),
        (changes_rate_late, r"group 0 changed between backward\(\) and step\(\)"),
        (cycles_momentum, "group 0: its momentum has changed"),
        (loads_weights, "tensor 'weight'.*before wrapping"),
        (lambda model, _: model(torch.ones(2) / 0).sum().backward(), "'weight'.*not finite"),
        (changes_shape, r"tensor 'bias'.*\[2\].*\[1, 2\]"),
        (lambda model, _: [backward(model) for _ in range(2)], r"tensor '\w+'.*no_sync"),
        (lambda _, optimizer: optimizer.state_dict(), "state_dict.*checkpoint-dir"),
        (lambda model, optimizer: optimizer.load_state_dict(sgd(model).state_dict()), "load_state"),
        (lambda _, optimizer: optimizer.add_param_group({"params": []}), "add_param_group"),
    ],
)
def test_what_would_go_wrong_later_is_refused_by_name(misuse, message):
    def body(rank):
        model = nn.Linear(2, 2)
        optimizer = DistributedOptimizer(sgd(model), model)
        backward(model)
        optimizer.step()
        with pytest.raises(ValueError, match=message):
            misuse(model, optimizer)

    run_ranks(body, "a")


def test_optimizers_that_the_shards_cannot_run_are_refused_by_name():
    def body(rank):
        model = nn.Linear(2, 2)
        used = sgd(model)
        backward(model)
        used.step()
        for optimizer, message in (
            (torch.optim.RMSprop(model.parameters()), "not RMSprop"),
            (torch.optim.Adam(model.parameters(), amsgrad=True), "amsgrad"),
            (sgd(nn.Linear(2, 2)), "not the model's"),
            (used, "'weight'.*has state"),
        ):
            with pytest.raises(ValueError, match=message):
                DistributedOptimizer(optimizer, model)
        with pytest.raises(ValueError, match=r"banyan\.torch\.register"):
            DistributedOptimizer(sgd(model), ddp(model))
        twins = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        twins[1].weight.data = twins[0].weight.data
        with pytest.raises(ValueError, match=r"'1\.weight'.*shares memory with '0\.weight'"):
            DistributedOptimizer(sgd(twins), twins)
        optimizers = [
            DistributedOptimizer(torch.optim.SGD([model.bias]), model),
            torch.optim.RMSprop([model.weight]),
        ]
        for optimizer in optimizers:
            optimizer.step()
        with pytest.raises(ValueError, match=r"'weight'.*outside this optimizer"):
            backward(model)

    run_ranks(body, "a")
