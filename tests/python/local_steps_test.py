import copy

import pytest
import torch
from torch import distributed, nn

import banyan
from banyan.torch import LocalSteps
from models import KEYS, keyed_batch, line
from support import run_ranks


@pytest.mark.parametrize("outer", [banyan.Sgd(1), banyan.Sgd(0.7, 0.9, nesterov=True)])
def test_local_steps_match_an_outer_optimizer_in_one_process(outer):
    samples = [1, 3]

    def local_steps(model, optimizer, first, rank):
        for step in range(first, first + 4):
            keys, targets = keyed_batch(step, rank)
            optimizer.zero_grad()
            (model(keys / KEYS) - targets).square().mean().backward()
            optimizer.step()

    def new_model(seed):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

    def body(rank):
        model = new_model(rank)
        inner = torch.optim.SGD(model.parameters(), 0.05)
        with LocalSteps(inner, model, 4, outer=outer, samples=samples[rank]) as local:
            for first in (0, 4, 8):
                local_steps(model, inner, first, rank)
            assert local.rounds == 3

        shared = new_model(0)
        reference = torch.optim.SGD(
            shared.parameters(), outer.learning_rate, outer.momentum, nesterov=outer.nesterov
        )
        for first in (0, 4, 8):
            copies = [copy.deepcopy(shared) for _ in samples]
            for each, own in enumerate(copies):
                local_steps(own, torch.optim.SGD(own.parameters(), 0.05), first, each)
            states = [each.state_dict() for each in copies]
            mean = {name: (states[0][name] + 3 * states[1][name]) / 4 for name in states[0]}
            for name, parameter in shared.named_parameters():
                parameter.grad = parameter.data - mean[name]
            reference.step()
            for name, buffer in shared.named_buffers():
                buffer.copy_(mean[name])
        torch.testing.assert_close(model.state_dict(), shared.state_dict(), rtol=1e-4, atol=1e-5)

    run_ranks(body, "ab")


@pytest.mark.parametrize("options", [{}, {"quorum": 1}])
def test_a_last_merge_gives_every_rank_the_same_model(options):
    def body(rank):
        model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(model.weight)
        inner = torch.optim.SGD(model.parameters(), 1)
        with LocalSteps(inner, model, 4, outer=banyan.Sgd(1), **options) as local:
            for _ in range(10):
                model.weight.grad = torch.full((1, 1), 1.0 + 2 * rank)
                inner.step()
            local.merge(all_ranks=True)
        return model.weight.item()

    first, second = run_ranks(body, "ab")
    assert first == second
    assert first < -10 if options else first == -20


def descend(model, optimizer, steps, slope=1.0):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.tensor([slope])).backward()
        optimizer.step()
    return model.weight.item()


def test_a_closing_merge_with_no_new_step_changes_nothing():
    def body(rank):
        model, inner = line(0)
        with LocalSteps(inner, model, 4) as local:
            before = descend(model, inner, 8, 1.0 + rank)
            local.merge(all_ranks=True)
            assert model.weight.item() == before < -12

    run_ranks(body, "ab")


@pytest.mark.parametrize(("options", "steps_before"), [({}, 0), ({}, 2), ({"quorum": 2}, 0)])
def test_loaded_weights_are_no_gradient(options, steps_before):
    def body(rank):
        model, inner = line(0)
        with LocalSteps(inner, model, 4, outer=banyan.Sgd(0.5), **options):
            descend(model, inner, steps_before)
            model.load_state_dict({"weight": torch.tensor([[100.0]])})
            return descend(model, inner, 4 - steps_before, 1.0 + 2 * rank)

    assert run_ranks(body, "ab") == [100 - (4 - steps_before)] * 2


def test_a_write_that_differs_between_ranks_is_part_of_their_steps_unless_it_comes_first():
    def body(rank):
        model, inner = line(0)
        with LocalSteps(inner, model, 2, outer=banyan.Sgd(0.5)):
            descend(model, inner, 1)
            model.weight.data.fill_(-3 - 8 * rank)
            assert descend(model, inner, 1) == -4
        with LocalSteps(inner, model, 1):
            model.weight.data.fill_(rank)
            with pytest.raises(banyan.InvalidArgumentError, match="ranks have loaded different"):
                descend(model, inner, 1)

    run_ranks(body, "ab")


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("skipped", [1, 3])
def test_a_step_that_one_ranks_scaler_skips_still_counts(skipped, fused):
    def body(rank):
        distributed.init_process_group("gloo")
        model, _ = line(0)
        inner = torch.optim.SGD(model.parameters(), 1, fused=fused)
        scaler = torch.amp.GradScaler("cpu", init_scale=8)
        with LocalSteps(inner, model, 4, outer=banyan.Sgd(1)) as local:
            for step in range(8):
                inner.zero_grad()
                loss = model(torch.tensor([torch.inf if (step, rank) == (skipped, 1) else 1.0]))
                scaler.scale(loss).backward()
                scaler.step(inner)
                scaler.update()
                distributed.barrier()
            return local.rounds, model.weight.item(), scaler.get_scale()

    assert run_ranks(body, "ab") == [(2, -7.5, 8), (2, -7.5, 4)]


@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("skipped", [0, 1, 3, 7])
def test_a_step_that_one_rank_skips_by_hand_still_counts(skipped, set_to_none):
    def body(rank):
        model, inner = line(0)
        with LocalSteps(inner, model, 4, outer=banyan.Sgd(1)) as local:
            for step in range(8):
                inner.zero_grad(set_to_none)
                model(torch.ones(1)).backward()
                if (step, rank) != (skipped, 1):
                    inner.step()
            local.merge(all_ranks=True)
            return local.rounds, model.weight.item()

    assert run_ranks(body, "ab") == [(3, -7.5)] * 2


def sharpness_aware(model, inner, rank):
    for _ in range(2):
        inner.zero_grad()
        model(torch.ones(1)).backward()
    inner.step()


def adversarial(model, inner, rank):
    descend(model, inner, 1)
    model(torch.ones(1)).backward()  # The generator's pass leads through this model too.


def line_search(model, inner, rank):
    inner.step(
        lambda: [(inner.zero_grad(), model(torch.ones(1)).backward()) for _ in range(1 + rank)]
    )


@pytest.mark.parametrize("iterate", [sharpness_aware, adversarial, line_search])
def test_gradients_that_every_step_throws_away_are_no_skipped_steps(iterate):
    def body(rank):
        model, inner = line(0)
        merges = []
        with LocalSteps(inner, model, 3) as local:
            for _ in range(8):
                iterate(model, inner, rank)
                merges.append(local.rounds)
        return merges, local.rounds

    assert run_ranks(body, "ab") == [([0, 0, 1, 1, 1, 2, 2, 2], 2)] * 2


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("saved_after", [8, 10])
def test_a_saved_run_goes_on_as_an_unbroken_one(saved_after, order):
    def body(rank):
        def start():
            model, inner = line(0, rate=0.1, momentum=0.5)
            return model, inner, LocalSteps(inner, model, 4)

        parts = model, inner, local = start()
        descend(model, inner, saved_after, 1.0 + rank)
        saved = copy.deepcopy([each.state_dict() for each in parts])
        wanted = descend(model, inner, 7, 1.0 + rank), local.rounds
        for own in (parts, start()):
            for each, state in list(zip(own, copy.deepcopy(saved), strict=True))[::order]:
                each.load_state_dict(state)
            assert own[2].rounds == 2
            assert (descend(*own[:2], 7, 1.0 + rank), own[2].rounds) == wanted
            own[2].close()

    run_ranks(body, "ab")


def test_the_shards_state_counts_only_with_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("BANYAN_CHECKPOINT_DIR", str(tmp_path / "shards"))

    def run(resume):
        def body(rank):
            model, inner = line(5)
            with LocalSteps(inner, model, 1, outer=banyan.Sgd(1, 0.5), resume=resume) as local:
                return descend(model, inner, 2), local.rounds

        return run_ranks(body, "ab")[0]

    assert [run(False), run(True), run(False)] == [(2.5, 2), (-1.125, 4), (2.5, 2)]
