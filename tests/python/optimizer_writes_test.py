"""What a program writes to weights, and ranks whose weights would part."""

import numpy as np
import pytest
import torch

import banyan
from banyan.torch import DistributedOptimizer
from models import (
    line,
)
from support import run_ranks


@pytest.mark.parametrize("average_first", [False, True])
def test_with_overlap_step_waits_for_a_weight_that_has_a_view(average_first):
    def body(rank):
        model, inner = line(0)
        view = model.weight.detach().numpy()
        with DistributedOptimizer(inner, model, average_first=average_first, overlap=True) as opt:
            for step in range(1, 30):
                model(torch.ones(1)).backward()
                opt.step()
                assert view.item() == -step

    run_ranks(body, "ab")


@pytest.mark.parametrize(
    "options", [{}, {"average_first": False}, {"average_first": False, "overlap": True}]
)
def test_a_write_by_any_route_takes_effect(options):
    def body(rank):
        model, inner = line(0)
        with DistributedOptimizer(inner, model, **options) as optimizer:
            seen = []
            for write in (
                lambda: model.weight.data.fill_(10),
                lambda: np.copyto(model.weight.detach().numpy(), 20),
                lambda: setattr(model.weight, "data", torch.tensor([[30.0]])),
                lambda: model.load_state_dict({"weight": torch.tensor([[40.0]])}),
                lambda: None,
            ):
                write()
                model(torch.ones(1)).backward()
                optimizer.step()
                seen.append(model.weight.item())
            return seen, optimizer.steps

    assert run_ranks(body, "ab") == [([9, 19, 29, 39, 38], 5)] * 2


def test_a_write_takes_effect_when_the_lowest_rank_leaves_before_the_step():
    def body(rank):
        model, inner = line(0)
        with DistributedOptimizer(inner, model, min_workers=2) as optimizer:
            model(torch.tensor([3.0 * rank])).backward()
            if rank > 0:
                model.weight.data.fill_(10)
                optimizer.step()
        return model.weight.item()

    assert run_ranks(body, "abc") == [0, 7, 7]


def writes_its_rank(model, optimizer, rank):
    model.weight.data.fill_(rank + 1)


def writes_alone(model, optimizer, rank):
    model.weight.data.fill_(rank)


def replaces_the_gradient(model, optimizer, rank):
    model.weight.grad = torch.full((1, 1), -1.0 - rank)


def scales_the_gradient(model, optimizer, rank):
    model.weight.grad *= 1 + rank


def changes_the_momentum(model, optimizer, rank):
    optimizer.param_groups[0]["momentum"] = rank / 2


@pytest.mark.parametrize(
    ("part_ways", "message"),
    [
        (writes_its_rank, "ranks differ.*written tensor 'weight'"),
        (writes_alone, "ranks differ.*written tensor 'weight'"),
        (replaces_the_gradient, "ranks differ.*its own gradient for tensor 'weight'"),
        (scales_the_gradient, "ranks differ.*scaled their gradients"),
        (changes_the_momentum, "different settings for group 0"),
    ],
)
def test_every_rank_raises_where_their_weights_would_differ(part_ways, message):
    def body(rank):
        model, inner = line(0)
        optimizer = DistributedOptimizer(inner, model)
        model(torch.ones(1)).backward()
        part_ways(model, optimizer, rank)
        with pytest.raises(banyan.BanyanError, match=message):
            optimizer.step()

    run_ranks(body, "ab")
