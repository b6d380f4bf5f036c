import pytest
import torch
from torch import nn

import banyan.torch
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


def compare(kind, make_optimizer, hosts, *, scaled=False, wrapping=None, options=None, **training):
    def body(rank):
        models = [ddp(new_model(kind, rank), **(wrapping or {})) for _ in range(2)]
        hook = banyan.torch.register(models[0], **(options or {}))
        ours, theirs = (
            train(
                model,
                make_optimizer(model),
                kind,
                rank,
                scaler=torch.amp.GradScaler("cpu", enabled=scaled),
                **training,
            )
            for model in models
        )
        assert ours == theirs
        assert_same_state(*models, rank)
        worker = hook._averager.worker
        assert worker.round == 20, "a step's buckets share one round"
        hook.close()
        return bits(models[0].parameters()), worker.workers // hook._averager._slices, ours

    results = run_ranks(body, hosts)
    assert all(each == results[0] for each in results)
    return results[0][1:]


@pytest.mark.parametrize(("kind", "make_optimizer"), [(ConvNet, sgd), (Transformer, adamw)])
@pytest.mark.parametrize(("hosts", "workers"), [("abcd", 4), ("aaaa", 4), ("abab", 2), ("aaab", 4)])
def test_it_trains_as_plain_ddp_does(kind, make_optimizer, hosts, workers):
    assert compare(kind, make_optimizer, hosts)[0] == workers


def test_one_host_can_reduce_locally_as_its_gpus_would():
    assert compare(ConvNet, sgd, "aaa", options={"local_reduce": True})[0] == 1


def test_servers_that_were_started_for_the_job_serve_all_its_slices(daemons):
    server = daemons.start_server()
    compare(ConvNet, sgd, "aabb", wrapping={"gradient_as_bucket_view": True, "static_graph": True})
    assert server.wait(60) == 0
    ended = {job["name"]: (job["state"], job["rounds"]) for job in daemons.status()["ended_jobs"]}
    assert ended == {"default": ("finished", 20)}


@pytest.mark.parametrize("hosts", ["abcd", "aabb"])
def test_clipping_accumulation_and_a_scaler_work_and_all_skip_an_overflow(hosts):
    _, scales = compare(Transformer, adamw, hosts, scaled=True, clip=0.1, passes=2, spoil=5)
    assert scales[5] == scales[4] / 2


class Given(nn.Module):
    """Its gradients are its inputs. Their order has DDP rebuild its buckets."""

    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(torch.zeros(4096 + 64 * index) for index in range(4))

    def forward(self, gradients):
        return sum((self.weights[index] * gradients[index]).sum() for index in (2, 0, 3, 1))


def means_of(model, gradients):
    model.zero_grad()
    model(gradients).backward()
    return [each.grad.clone() for each in model.parameters()]


@pytest.mark.parametrize("hosts", ["ab", "aabb"])
def test_error_feedback_follows_its_parameter_when_buckets_are_rebuilt(hosts):
    def body(rank):
        model = ddp(Given())
        banyan.torch.register(model, compression="topk:0.25")
        first = [torch.full_like(each, 2**index) for index, each in enumerate(model.parameters())]
        totals = means_of(model, first)
        assert all((each == 0).any() for each in totals)
        for _ in range(12):
            later = means_of(model, [torch.zeros_like(each) for each in first])
            totals = [total + each for total, each in zip(totals, later, strict=True)]
        assert model._has_rebuilt_buckets
        assert bits(totals) == bits(first)

    run_ranks(body, hosts)


def test_an_overflow_leaves_nothing_in_error_feedback():
    def body(rank):
        model = ddp(Given())
        banyan.torch.register(model, compression="topk:0.1")
        huge = [torch.full_like(each, 1e30) for each in model.parameters()]
        if rank == 1:
            huge[2][7] = torch.inf
        assert not means_of(model, huge)[2].isfinite().all()
        after = means_of(model, [torch.zeros_like(each) for each in huge])
        assert all((each == 0).all() for each in after)

    run_ranks(body, "ab")


@pytest.mark.parametrize("hosts", ["abcd", "aabb"])
@pytest.mark.parametrize("by_all", [True, False])
def test_others_go_on_with_the_right_divisor_when_a_rank_runs_out_of_batches(hosts, by_all):
    def body(rank):
        models = [ddp(new_model(Transformer, rank)) for _ in range(2)]
        banyan.torch.register(models[0])
        for model in models:
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            with model.join(divide_by_initial_world_size=by_all):
                for step in range(2 + rank):
                    optimizer.zero_grad()
                    loss_of(model, Transformer, rank, step).backward()
                    optimizer.step()
        assert_same_state(*models, rank)

    run_ranks(body, hosts)


def test_what_it_cannot_carry_is_refused_by_name():
    def body(rank):
        with pytest.raises(ValueError, match="DistributedDataParallel, not Linear"):
            banyan.torch.register(nn.Linear(2, 2))
        with pytest.raises(ValueError, match=r"'0.weight'.*sparse"):
            banyan.torch.register(ddp(nn.Sequential(nn.Embedding(3, 2, sparse=True))))
        with pytest.raises(ValueError, match=r"'weight'.*float64"):
            banyan.torch.register(ddp(nn.Linear(2, 2).double()))

    run_ranks(body, "a")
