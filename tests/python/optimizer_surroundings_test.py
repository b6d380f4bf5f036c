"""DistributedOptimizer beside unusual buffers, addresses, devices, compilers and forks."""

import copy
import os
from functools import partial

import pytest
import torch
from torch import nn

import banyan
from banyan.torch import DistributedOptimizer, LocalSteps, register
from banyan.torch._fingerprint import fingerprint, on_own_device
from models import (
    ConvNet,
    adamw,
    bits,
    ddp,
    line,
    new_model,
    sgd,
)
from support import run_ranks


class Counting(nn.Linear):
    def __init__(self, rank):
        super().__init__(1, 1)
        self.register_buffer("count", torch.tensor([2**60 + 1 + rank]))
        self.register_buffer("mask", torch.arange(5) % 2 == rank)
        self.register_buffer("fine", torch.tensor(1 / 3 + rank, dtype=torch.float64))
        self.register_buffer("turn", torch.tensor([1j + rank]))
        self.register_buffer("noise", torch.full((3,), float(rank)), persistent=False)
        self.codes = nn.Parameter(torch.tensor([3 + rank], dtype=torch.int8), requires_grad=False)

    def forward(self, inputs):
        self.count += int(inputs)
        self.noise += inputs
        return super().forward(inputs)


@pytest.mark.parametrize("options", [{}, {"average_first": False}, {"compression": "int8"}])
def test_buffers_of_any_type_follow_rank_0_bit_for_bit(options):
    def body(rank):
        model, wanted = Counting(rank), Counting(0)
        with DistributedOptimizer(sgd(model), model, **options) as optimizer:
            for _ in range(3):
                assert bits([*model.buffers(), model.codes]) == bits(
                    [*wanted.buffers(), wanted.codes]
                )
                wanted(torch.ones(1))
                model(torch.tensor([1.0 + rank])).backward()
                optimizer.step()
        assert model.count.item() == 2**60 + 4

    run_ranks(body, "ab")


@pytest.mark.parametrize(
    "wrap", [DistributedOptimizer, partial(LocalSteps, every=1, outer=banyan.Sgd(1))]
)
def test_weights_may_lie_at_any_address(wrap):
    def body(rank):
        model, inner = line(0)
        model.weight.data = torch.frombuffer(
            bytearray(8), dtype=torch.float32, count=1, offset=1
        ).view(1, 1)
        assert model.weight.data_ptr() % 4 != 0
        with wrap(inner, model) as wrapper:
            model(torch.tensor([1.0 + 2 * rank])).backward()
            (inner if isinstance(wrapper, LocalSteps) else wrapper).step()
        return model.weight.item()

    assert run_ranks(body, "ab") == [-2, -2]


def test_the_default_device_does_not_matter():
    def body(rank):
        model = new_model(ConvNet, rank)
        model.rows = banyan.torch.Embedding(2)
        inputs, keys = ConvNet.batch()[0], torch.arange(3)
        plain, hooked = new_model(ConvNet, rank), ddp(new_model(ConvNet, rank))
        torch.set_default_device("meta")
        with DistributedOptimizer(adamw(model), model) as optimizer:
            for _ in range(2):
                (nn.Sequential(*list(model)[:-1])(inputs).sum() + model.rows(keys).sum()).backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1)
                saved = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
                optimizer.step()
                model.load_state_dict(saved[0])
                optimizer.load_state_dict(saved[1])
        inner = torch.optim.SGD(plain.parameters(), 0.1)
        with LocalSteps(inner, plain, 1) as local:
            plain(inputs).sum().backward()
            inner.step()
            local.load_state_dict(local.state_dict())
            local.merge()
        register(hooked)
        hooked(inputs).sum().backward()
        return bits(
            [*model.state_dict().values(), *plain.parameters(), hooked.module[0].weight.grad]
        )

    first, second = run_ranks(body, "ab")
    assert first == second


@pytest.mark.parametrize("options", [{}, {"overlap": True}])
def test_a_compiled_model_sees_every_step(options):
    def body(rank):
        model, inner = line(1, rate=0.25)
        with DistributedOptimizer(inner, model, **options) as optimizer:
            compiled = torch.compile(model, backend="aot_eager", fullgraph=not options)
            for _ in range(4):
                compiled(torch.ones(1)).square().backward()
                optimizer.step()
        return model.weight.item()

    assert run_ranks(body, "ab") == [1 / 16] * 2


@pytest.mark.parametrize("options", [{}, {"average_first": False, "overlap": True}])
def test_a_forked_child_reads_the_weights_and_cannot_use_the_job(options):
    def body(rank):
        model, inner = line(0, momentum=0.5)
        with DistributedOptimizer(inner, model, **options) as optimizer:
            model(torch.ones(1)).backward()
            optimizer.step()
            if (child := os.fork()) == 0:
                try:
                    assert model.state_dict()["weight"].item() == -1
                    with pytest.raises(banyan.BanyanError, match="forked child"):
                        optimizer.state_dict()
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
            assert optimizer.state_dict()["state"][0]["momentum_buffer"].item() == 1

    run_ranks(body, "ab")


def test_every_device_gives_the_same_fingerprint_and_any_change_shows():
    torch.manual_seed(0)
    for count in (0, 1, 7, 8192, 8193, 9_000_001):
        values = torch.randn(count + 1).bfloat16()[1:]
        assert on_own_device(values).item() % 2**64 == fingerprint(values)
    values = torch.randn(3, 4096)
    changed = [
        values,
        -values,
        values.flip(0),
        values.flip(1),
        values.nextafter(values.abs().max()),
    ]
    assert len(set(map(fingerprint, changed))) == len(changed)
