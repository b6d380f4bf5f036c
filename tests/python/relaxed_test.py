import copy
import multiprocessing
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import banyan
from banyan.torch import DistributedOptimizer, Embedding, LocalSteps, register
from models import ddp
from support import PATIENCE_S, run_ranks

KEYS = 60


def batch(step, rank):
    generator = torch.Generator().manual_seed(10 * step + rank)
    keys = torch.randint(KEYS, (8, 3), generator=generator)
    return keys, torch.randn(8, 1, generator=generator)


class Ranker(nn.Module):
    def __init__(self, rows):
        super().__init__()
        torch.manual_seed(0)
        self.rows, self.head = rows, nn.Linear(7, 1)

    def loss(self, keys, targets):
        # Two uses in a step, with keys that come twice.
        both = self.rows(keys).sum(1) + self.rows(keys[:, 0])
        return (self.head(both) - targets).square().mean()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (banyan.Sgd(0.05), lambda rows: torch.optim.SGD(rows, 0.05)),
        (
            banyan.Adagrad(0.1, 0.02, 0.3),
            lambda rows: torch.optim.Adagrad(rows, 0.1, 0.02, initial_accumulator_value=0.3),
        ),
        (
            banyan.Adam(0.02, 0.8, 0.95, 1e-3),
            lambda rows: torch.optim.SparseAdam(rows, 0.02, (0.8, 0.95), 1e-3),
        ),
    ],
)
def test_an_embedding_trains_as_pytorchs_sparse_one(ours, theirs):
    def body(rank):
        model = Ranker(Embedding(7, ours, scale=0.5))
        with DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.05), model) as optimizer:
            with torch.no_grad():
                first = model.rows(torch.arange(KEYS))
            assert 0.25 < first.std() < 0.33 and first.abs().max() <= 0.5
            plain = Ranker(nn.Embedding.from_pretrained(first.clone(), False, sparse=True))
            references = [
                theirs([plain.rows.weight]),
                torch.optim.SGD(plain.head.parameters(), 0.05),
            ]
            for step in range(20):
                optimizer.zero_grad()
                model.loss(*batch(step, rank)).backward()
                optimizer.step()
                plain.zero_grad()
                (sum(plain.loss(*batch(step, each)) for each in range(3)) / 3).backward()
                with torch.sparse.check_sparse_tensor_invariants():
                    for reference in references:
                        reference.step()
            with torch.no_grad():
                rows = model.rows(torch.arange(KEYS))
            assert (rows - first).abs().max() > 0.01
            torch.testing.assert_close(rows, plain.rows.weight, rtol=1e-4, atol=1e-5)
            torch.testing.assert_close(model.head.weight, plain.head.weight, rtol=1e-4, atol=1e-5)
            return rows.numpy().tobytes()

    assert len(set(run_ranks(body, "abc"))) == 1


def test_a_full_embedding_warns_and_training_goes_on():
    def body(rank):
        rows = Embedding(4, banyan.Sgd(1), scale=0, max_bytes=2 * 64)
        with pytest.raises(banyan.InvalidArgumentError, match="DistributedOptimizer"):
            rows(torch.arange(3))
        optimizer = DistributedOptimizer(torch.optim.SGD([{"params": []}]), rows)
        with optimizer, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(3):
                rows(torch.tensor([-1, 5, 9])).sum().backward()
                optimizer.step()
            optimizer.synchronize()
            return rows(torch.tensor([-1, 5, 9]))[:, 0].tolist(), str(caught[0].message)

    ((values, warning),) = run_ranks(body, "a")
    assert values == [-3, -3, 0]
    assert "table 'rows' is full" in warning


def test_an_embedding_names_what_is_wrong():
    with pytest.raises(banyan.InvalidArgumentError, match="no number of rows"):
        Embedding(100, 4)

    def body(rank):
        rows = Embedding(4)
        with DistributedOptimizer(torch.optim.SGD([{"params": []}]), rows) as optimizer:
            for keys in ([1, 2], torch.tensor([True]), torch.tensor([1.0])):
                with pytest.raises(banyan.InvalidArgumentError, match="table 'rows': keys are"):
                    rows(keys)
            rows.optimizer = banyan.Sgd()
            with pytest.raises(banyan.InvalidArgumentError, match="table 'rows' has another"):
                optimizer.step()

    run_ranks(body, "a")


def test_tables_take_numpy_arrays_of_any_shape():
    def body(rank):
        with banyan.join() as worker:
            worker.declare({"t": banyan.Table(2)}, banyan.Sgd(1))
            keys = np.array([[2**64 - 1, 3], [3, 4]], np.uint64)
            worker.push_rows("t", keys, np.ones((2, 2, 2), np.float32))
            worker.end_round()
            rows = np.zeros((2, 4), np.float32)
            worker.lookup("t", keys[0].astype(np.int64), rows[:, ::2]).wait()
            with pytest.raises(banyan.InvalidArgumentError, match=r"table 't'.*float32 \[2, 2\]"):
                worker.lookup("t", keys[0], rows)
            with pytest.raises(banyan.InvalidArgumentError, match=r"table 't'.*not int32"):
                worker.lookup("t", np.zeros(2, np.int32), rows[:, :2])
            with pytest.raises(banyan.InvalidArgumentError, match="'t' is a table"):
                worker.push("t", rows)
            return rows.tolist()

    assert run_ranks(body, "a") == [[[-1, 0, -1, 0], [-2, 0, -2, 0]]]


@pytest.mark.parametrize("outer", [banyan.Sgd(1), banyan.Sgd(0.7, 0.9, nesterov=True)])
def test_local_steps_match_an_outer_optimizer_in_one_process(outer):
    samples = [1, 3]

    def local_steps(model, optimizer, first, rank):
        for step in range(first, first + 4):
            keys, targets = batch(step, rank)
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
                inputs = batch(optimizer.steps, rank)[0] / KEYS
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
