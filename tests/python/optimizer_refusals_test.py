"""What DistributedOptimizer refuses, because it would differ from DDP."""

from functools import partial

import pytest
import torch
from torch import distributed, nn
from torch.distributed.fsdp import FullyShardedDataParallel

import banyan
from banyan.torch import DistributedOptimizer, LocalSteps
from models import (
    bits,
    ddp,
    sgd,
)
from support import run_ranks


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


def clips_late_through_data(model, optimizer):
    backward(model)
    model.bias.grad.data.clamp_(max=0.1)
    optimizer.step()


def writes_late(model, optimizer):
    backward(model)
    model.bias.data.zero_()
    optimizer.step()


def saves_late(model, optimizer):
    backward(model)
    optimizer.state_dict()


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
        (clips_late_through_data, "tensor 'bias'.*clipping"),
        (writes_late, r"written tensor 'bias'.*between backward\(\) and step\(\)"),
        (saves_late, r"cannot be saved between backward\(\) and step\(\)"),
        (lambda model, _: backward(ddp(model)), "in a DistributedDataParallel.*average_first=True"),
        (lambda model, _: model(torch.ones(2) / 0).sum().backward(), "'weight'.*not finite"),
        (changes_shape, r"tensor 'bias'.*\[2\].*\[1, 2\]"),
        (lambda model, _: [backward(model) for _ in range(2)], r"tensor '\w+'.*no_sync"),
        (lambda _, optimizer: optimizer.add_param_group({"params": []}), "add_param_group"),
    ],
)
def test_one_round_refuses_by_name_what_would_differ_from_ddp(misuse, message):
    def body(rank):
        model = nn.Linear(2, 2)
        optimizer = DistributedOptimizer(sgd(model), model, average_first=False)
        backward(model)
        optimizer.step()
        with pytest.raises(ValueError, match=message):
            misuse(model, optimizer)

    run_ranks(body, "a")


def test_optimizers_that_the_shards_cannot_run_are_refused_by_name():
    def body(rank):
        model = nn.Linear(2, 2)
        for optimizer, message in (
            (torch.optim.RMSprop(model.parameters()), "not RMSprop"),
            (torch.optim.Adam(model.parameters(), amsgrad=True), "amsgrad"),
            (sgd(nn.Linear(2, 2)), "not the model's"),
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
            DistributedOptimizer(torch.optim.SGD([model.bias]), model, average_first=False),
            torch.optim.RMSprop([model.weight]),
        ]
        backward(model)
        for optimizer in optimizers:
            optimizer.step()
        with pytest.raises(ValueError, match=r"'weight'.*outside this optimizer"):
            backward(model)

    run_ranks(body, "a")


@pytest.mark.parametrize("wrap", [DistributedOptimizer, partial(LocalSteps, every=1)])
@pytest.mark.parametrize("use_orig_params", [False, True])
def test_a_model_that_fsdp_has_sharded_is_refused_untouched(wrap, use_orig_params):
    def body(rank):
        distributed.init_process_group("gloo")
        model = FullyShardedDataParallel(
            nn.Linear(4, 4), device_id=torch.device("cpu"), use_orig_params=use_orig_params
        )
        before = bits(model.parameters())
        with pytest.raises(banyan.InvalidArgumentError, match="FSDP has sharded it"):
            wrap(sgd(model), model)
        assert bits(model.parameters()) == before

    run_ranks(body, "ab")
