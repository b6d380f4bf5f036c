"""Faults between a backward pass and its step, where the shards hold the mean, and at the end."""

import multiprocessing
import os
import subprocess

import pytest
import torch
from torch import nn

import banyan
from banyan.torch import DistributedOptimizer
from models import line
from support import PATIENCE_S, eventually, run_ranks

FORK = multiprocessing.get_context("fork")


def job_of(daemons):
    return daemons.status()["jobs"][0]


def train_through(fault):
    """The fault comes after a write to the state, while no rank has begun the step's round."""
    both = FORK.Barrier(2, timeout=PATIENCE_S)

    def body(rank):
        torch.manual_seed(0)
        model, plain = nn.Linear(300, 300), nn.Linear(300, 300)
        plain.load_state_dict(model.state_dict())
        reference = torch.optim.SGD(plain.parameters(), 0.1, momentum=0.5)
        with DistributedOptimizer(
            torch.optim.SGD(model.parameters(), 0.1, momentum=0.5), model
        ) as ours:
            for step in range(4):
                inputs = torch.randn(2, 300)
                for net, optimizer in ((model, ours), (plain, reference)):
                    optimizer.zero_grad()
                    net(inputs).square().mean().backward()
                    nn.utils.clip_grad_norm_(net.parameters(), 0.5)
                    if step == 1:
                        optimizer.state[net.weight]["momentum_buffer"].mul_(3)
                    if step == 2 and optimizer is ours:
                        if rank == 0:
                            fault()
                        both.wait()
                    optimizer.step()
            assert ours.steps == 4
            torch.testing.assert_close(ours.state_dict()["state"], reference.state_dict()["state"])
        torch.testing.assert_close(model.state_dict(), plain.state_dict())

    run_ranks(body, "ab")


@pytest.mark.parametrize("standby_comes_late", [False, True])
def test_a_standby_has_the_mean_and_the_loaded_state(daemons, standby_comes_late):
    shard = daemons.start_server("--node=first")
    if not standby_comes_late:
        daemons.start_server("--standby", "--node=second")

    def fault():
        if standby_comes_late:
            daemons.start_server("--standby", "--node=second")
        eventually(lambda: job_of(daemons)["standbys"] and job_of(daemons)["state"] == "running")
        os.kill(shard.pid, 9)

    train_through(fault)


def test_new_shards_get_the_mean(daemons):
    for node in ("first", "second", "third"):
        daemons.start_server(f"--node={node}")
    train_through(lambda: subprocess.run(["banyan", "reshard", "--to=3"], check=True, timeout=60))


def test_a_checkpoint_from_the_middle_of_a_step_rewinds_the_workers(daemons, tmp_path):
    flags = (f"--checkpoint-dir={tmp_path / 'shards'}", "--checkpoint-rounds=1")
    shard = daemons.start_server(*flags)

    def body(rank):
        model, inner = line(0)
        optimizer = DistributedOptimizer(inner, model)
        model(torch.ones(1)).backward()
        eventually((tmp_path / "shards/round-000000000001").exists)
        os.kill(shard.pid, 9)
        successor = daemons.start_server(*flags)
        try:
            eventually(lambda: "declaration" in job_of(daemons)["detail"])
            with pytest.raises(banyan.RewoundError):
                optimizer.step()
        finally:
            successor.kill()

    run_ranks(body, "a")


@pytest.mark.parametrize("change", [lambda each: each.mul_(0.5), lambda each: each.clamp_(max=1)])
def test_a_rank_that_comes_in_mid_step_sits_that_step_out(daemons, change):
    daemons.start_server()
    averaged = FORK.Event()

    def body(rank):
        model = nn.ParameterList([torch.full((2,), 50.0 * rank)])
        assert rank == 0 or averaged.wait(PATIENCE_S)
        inner = torch.optim.SGD(model.parameters(), 1)
        with DistributedOptimizer(inner, model, rank=rank, workers=2, min_workers=1) as optimizer:
            first = optimizer.steps
            while optimizer.steps < 2:
                (model[0] * torch.tensor([0.5, 2.0 + 4 * rank])).sum().backward()
                if optimizer.steps == 0:
                    averaged.set()
                    eventually(
                        lambda: (
                            len(job_of(daemons)["workers"]) == 2
                            and job_of(daemons)["state"] == "running"
                        )
                    )
                change(model[0].grad)
                optimizer.step()
        return first, model[0].tolist()

    wanted = (-change(torch.tensor([0.5, 2])) - change(torch.tensor([0.5, 4]))).tolist()
    assert run_ranks(body, "ab") == [(0, wanted), (1, wanted)]


def test_the_last_rank_saves_its_state_though_too_few_remain_for_a_round(daemons):
    daemons.start_server()
    closed = FORK.Event()

    def body(rank):
        model = nn.ParameterList([torch.zeros(1)])
        inner = torch.optim.SGD(model.parameters(), 1, momentum=0.5)
        # The third rank never comes.
        options = {"rank": rank, "workers": 3, "min_workers": 2, "timeout": 20}
        with DistributedOptimizer(inner, model, **options) as optimizer:
            (3 * model[0]).sum().backward()
            optimizer.step()
            if rank == 0:
                assert closed.wait(PATIENCE_S)
                return optimizer.state_dict()["state"][0]["momentum_buffer"].item()
        return closed.set()

    assert run_ranks(body, "ab") == [3, None]
