import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import banyan
from banyan.torch import DistributedOptimizer, Embedding, EmbeddingBag, LocalSteps, register
from models import KEYS, ddp, keyed_batch
from support import run_ranks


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
@pytest.mark.parametrize("average_first", [False, True])
def test_an_embedding_trains_as_pytorchs_sparse_one(ours, theirs, average_first):
    def body(rank):
        model = Ranker(Embedding(7, ours, scale=0.5))
        with DistributedOptimizer(
            torch.optim.SGD(model.parameters(), 0.05), model, average_first=average_first
        ) as optimizer:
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
                model.loss(*keyed_batch(step, rank)).backward()
                optimizer.step()
                plain.zero_grad()
                (sum(plain.loss(*keyed_batch(step, each)) for each in range(3)) / 3).backward()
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


class Whole(Ranker):
    def forward(self, keys, targets):
        return self.loss(keys, targets) if keys[0, 0] > 10 else self.head.bias.square().sum()


def clips_the_norm(model):
    return nn.utils.clip_grad_norm_(model.parameters(), 0.3)


def clips_values(model):
    return nn.utils.clip_grad_value_(model.parameters(), 0.02)


@pytest.mark.parametrize(
    ("clip", "in_ddp", "options"),
    [
        (clips_the_norm, False, {}),
        (clips_the_norm, True, {}),
        (clips_the_norm, False, {"min_workers": 2}),
        (clips_values, False, {}),
    ],
)
def test_clipping_scaling_zeroing_freezing_and_schedules_act_as_on_pytorchs(clip, in_ddp, options):
    def train(model, net, optimizer, rank):
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step % 4 / 3)
        scaler = torch.amp.GradScaler("cpu", init_scale=64)
        norms = []
        for step in range(16):
            model.rows.requires_grad_(step not in (5, 6))
            if step % 5 == 1:
                net(*keyed_batch(100 + step, rank)).backward()
            model.zero_grad(set_to_none=step % 2 == 0)
            with (net if hasattr(net, "no_sync") else optimizer).no_sync():
                scaler.scale(net(*keyed_batch(200 + step, rank))).backward()
            overflow = torch.inf if (step, rank) == (9, 1) else 1
            scaler.scale(net(*keyed_batch(step, rank)) * overflow).backward()
            scaler.unscale_(optimizer)
            norms.append(clip(model))
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
        with torch.no_grad():
            return norms, model.rows(torch.arange(KEYS)), model.head.weight

    def body(rank):
        torch.manual_seed(0)
        plain = Whole(nn.Embedding(KEYS, 7, padding_idx=13))
        model = Whole(Embedding(7, banyan.Sgd(0.2), padding_idx=13))
        model.load_state_dict(plain.state_dict())
        groups = [
            {"params": plain.rows.parameters(), "lr": 0.2},
            {"params": plain.head.parameters()},
        ]
        wanted = train(
            plain, ddp(plain, find_unused_parameters=True), torch.optim.SGD(groups, 0.05), rank
        )
        with DistributedOptimizer(
            torch.optim.SGD(model.parameters(), 0.05), model, **options
        ) as optimizer:
            seen = train(
                model, ddp(model, find_unused_parameters=True) if in_ddp else model, optimizer, rank
            )
        torch.testing.assert_close(seen, wanted, rtol=1e-4, atol=1e-5, equal_nan=True)

    run_ranks(body, "abc")


def test_the_mean_is_right_for_keys_of_all_64_bits_and_for_many_rows():
    def body(rank):
        rows = Embedding(64, banyan.Sgd(3), scale=0)
        odd = torch.tensor([-(2**63), -1, 2**63 - 1])
        many = torch.arange(12_000) * 7919**4 + rank
        with DistributedOptimizer(torch.optim.SGD([{"params": []}]), rows) as optimizer:
            rows(torch.cat([odd[: rank + 1], many])).sum().backward()
            assert rows.stand_in.grad.shape == (36_003, 64)
            optimizer.step()
            torch.testing.assert_close(rows(odd)[:, 0], torch.tensor([-3.0, -2, -1]))
            torch.testing.assert_close(rows(many), torch.full((12_000, 64), -1.0))

    run_ranks(body, "abc")


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_bag_trains_as_pytorchs(mode):
    def body(rank):
        torch.manual_seed(0)
        plain = nn.EmbeddingBag(KEYS, 5, mode=mode, padding_idx=3, include_last_offset=True)
        bag = EmbeddingBag(5, banyan.Sgd(0.1), mode=mode, padding_idx=3, include_last_offset=True)
        bag.load_state_dict(plain.state_dict())
        keys, offsets = torch.tensor([1, 3, 1, 7 + rank, 3, 9]), torch.tensor([0, 3, 3, 4, 6])
        weights = torch.rand(6) if mode == "sum" else None
        with DistributedOptimizer(torch.optim.SGD(bag.parameters(), 1), bag) as optimizer:
            for net, own in (
                (bag, optimizer),
                (ddp(plain), torch.optim.SGD(plain.parameters(), 0.1)),
            ):
                for _ in range(3):
                    own.zero_grad()
                    net(keys, offsets, weights).square().sum().backward()
                    own.step()
        every = torch.arange(KEYS).view(-1, 1)
        torch.testing.assert_close(bag(every), plain(every))

    run_ranks(body, "ab")


def test_saving_holds_the_table_and_loading_goes_back_in_time():
    def new():
        model = Ranker(Embedding(7, banyan.Adam(0.02)))
        return model, torch.optim.AdamW(model.parameters())

    def train(model, optimizer, rank, steps):
        for step in steps:
            model.loss(*keyed_batch(step, rank)).backward()
            optimizer.step()
        return model.state_dict()

    def body(rank):
        model, inner = new()
        with DistributedOptimizer(inner, model) as optimizer:
            weights, state = (
                copy.deepcopy(train(model, optimizer, rank, [0])),
                optimizer.state_dict(),
            )
            wanted = copy.deepcopy(train(model, optimizer, rank, [1, 2]))
            assert len(wanted["rows.keys"]) > len(weights["rows.keys"]) > 0
            train(model, optimizer, rank, [3, 4])
            optimizer.load_state_dict(state)
            model.load_state_dict(weights)
            torch.testing.assert_close(
                train(model, optimizer, rank, [1, 2]), wanted, rtol=0, atol=0
            )
            twin = copy.deepcopy(model)
            rows = model.rows(torch.arange(KEYS)).detach()
        for each in (model, twin):
            assert torch.equal(each.rows(torch.arange(KEYS)), rows)

        model, inner = new()
        with pytest.raises(RuntimeError, match=r'Missing key.*"rows\.keys"'):
            model.load_state_dict({key: each for key, each in weights.items() if "head" in key})
        if rank == 0:
            model.load_state_dict(weights)
        with DistributedOptimizer(inner, model) as optimizer:
            optimizer.load_state_dict(state)
            torch.testing.assert_close(
                train(model, optimizer, rank, [1, 2]), wanted, rtol=0, atol=0
            )

    run_ranks(body, "ab")


def test_a_table_that_is_too_large_to_save_raises():
    def body(rank):
        rows = Embedding(4, max_saved_bytes=100)
        with DistributedOptimizer(torch.optim.SGD(rows.parameters()), rows) as optimizer:
            rows(torch.arange(5)).sum().backward()
            optimizer.step()
            for save in (rows.state_dict, optimizer.state_dict):
                with pytest.raises(
                    banyan.InvalidArgumentError, match=r"120 bytes.*too large to save"
                ):
                    save()
        with pytest.raises(banyan.InvalidArgumentError, match=r"without its rows.*too large"):
            rows.state_dict()

    run_ranks(body, "a")


def test_only_a_distributed_optimizer_takes_a_table():
    def body(rank):
        model = Ranker(Embedding(7))
        with pytest.raises(
            banyan.InvalidArgumentError, match="'rows' needs a DistributedOptimizer"
        ):
            register(ddp(model))
        with pytest.raises(
            banyan.InvalidArgumentError, match="'rows' needs a DistributedOptimizer"
        ):
            LocalSteps(torch.optim.SGD(model.parameters()), model, 1)

    run_ranks(body, "a")
