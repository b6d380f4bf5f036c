import multiprocessing

import pytest
import torch
from torch import nn

import banyan
from banyan.torch import DistributedOptimizer, register
from models import KEYS, ddp, keyed_batch, line
from support import PATIENCE_S, run_ranks


@pytest.mark.parametrize(
    ("options", "steps_alone"),
    [
        ({"staleness": 3}, 3),
        ({"quorum": 1}, 10),
        ({"deadline": 0.01}, 10),
        ({"asynchronous": True}, 10),
    ],
)
def test_the_optimizer_does_not_wait_for_a_straggler(options, steps_alone):
    ahead = multiprocessing.get_context("fork").Event()

    def body(rank):
        torch.manual_seed(0)
        model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1))
        inner = torch.optim.SGD(model.parameters(), 0.05)
        losses = []
        with DistributedOptimizer(inner, model, **options) as optimizer:
            while optimizer.steps < 60:
                if rank == 1 and losses:
                    assert ahead.wait(PATIENCE_S)
                inputs = keyed_batch(optimizer.steps, rank)[0] / KEYS
                loss = (model(inputs) - 2).square().mean()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
                if rank == 0 and len(losses) > steps_alone:
                    ahead.set()
            optimizer.synchronize(all_ranks=True)
        return losses, [each.tolist() for each in model.parameters()]

    (losses, weights), (_, others) = run_ranks(body, "ab")
    assert weights == others
    assert losses[-1] < losses[0] / 20


def test_what_needs_every_rank_refuses_relaxed_rounds():
    def body(rank):
        model = nn.Linear(2, 2)
        with pytest.raises(banyan.InvalidArgumentError, match="staleness cannot go with DDP"):
            register(ddp(model), staleness=1)
        inner = torch.optim.SGD(model.parameters())
        with pytest.raises(
            banyan.InvalidArgumentError, match="average_first cannot go with quorum"
        ):
            DistributedOptimizer(inner, model, average_first=True, quorum=1)

    run_ranks(body, "ab")


@pytest.mark.parametrize("options", [{"staleness": 2}, {"quorum": 1}, {"asynchronous": True}])
def test_state_loads_before_the_first_step_and_a_later_write_is_refused(options):
    def body(rank):
        model, inner = line(0, momentum=0.5)
        optimizer = DistributedOptimizer(inner, model, **options)
        saved = inner.state_dict() | {"state": {0: {"momentum_buffer": torch.tensor([[8.0]])}}}
        optimizer.load_state_dict(saved | {"banyan_steps": 70})
        model.load_state_dict({"weight": torch.tensor([[100.0]])})
        optimizer.synchronize(all_ranks=True)
        assert (model.weight.item(), optimizer.steps) == (100, 71)
        model(torch.zeros(1)).backward()
        optimizer.step()
        optimizer.synchronize(all_ranks=True)
        momentum = optimizer.state_dict()["state"][0]["momentum_buffer"].item()
        # The ranks' gradients may have counted in one round or in two, and a stale one for half.
        assert (model.weight.item(), momentum) in ((96, 4), (94, 2), (95, 2))
        model.weight.data.zero_()
        with pytest.raises(
            banyan.InvalidArgumentError, match=r"written tensor 'weight'.*first step"
        ):
            model(torch.ones(1)).backward()

    run_ranks(body, "ab")
