"""init_process_group("banyan"): its collectives beside Gloo's, its start and its faults."""

import os
import re
import signal
import sys
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import product
from pathlib import Path

import pytest
import torch
from torch import distributed as dist
from torch.distributed import ReduceOp

import banyan
import banyan.torch
from support import EXAMPLES, eventually, output_of, processes_with, run_ranks, torchrun

pytestmark = pytest.mark.skipif(not hasattr(dist, "BackendBase"), reason="PyTorch is too old")

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8]


def values(rank, count, dtype=torch.float32):
    """They are so small that every order of reducing them is exact."""
    return torch.randint(4, (count,), generator=torch.Generator().manual_seed(rank)).to(dtype)


def in_banyan(body, hosts="abc", **arguments):
    def main(rank):
        dist.init_process_group("banyan", **arguments)
        return body(rank)

    return run_ranks(main, hosts)


@pytest.mark.parametrize("hosts", ["aab", "a"])
def test_reductions_equal_gloos(hosts):
    def body(rank):
        gloo = dist.new_group(backend="gloo")
        usual = [ReduceOp.SUM, ReduceOp.MIN, ReduceOp.MAX, ReduceOp.PRODUCT]
        cases = [*product(FLOATS + INTEGERS, usual), (torch.complex64, ReduceOp.SUM)]
        cases += product(INTEGERS, [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR])
        cases += [(torch.float32, ReduceOp.AVG), (torch.bool, ReduceOp.MAX)]
        for (dtype, op), count in product(cases, [0, 5, 70_001]):
            ours, theirs = values(rank, count, dtype), values(rank, count, dtype)
            dist.all_reduce(ours, op)
            dist.all_reduce(theirs, op, gloo)
            assert torch.equal(ours, theirs), (dtype, op, count)
            whole = values(rank, count, dtype).repeat(len(hosts))
            dist.reduce_scatter_single(ours.zero_(), whole, op)
            assert torch.equal(ours, theirs), (dtype, op, count)

    in_banyan(body, hosts)


@pytest.mark.parametrize("scale", [1, 9000])
def test_parts_may_be_uneven_or_empty(scale):
    counts = [3 * scale, 0, 7 * scale]

    def body(rank):
        parts = [torch.empty(count) for count in counts]
        dist.all_gather(parts, values(rank, counts[rank]))
        assert all(torch.equal(part, values(r, counts[r])) for r, part in enumerate(parts))
        own = torch.empty(counts[rank])
        dist.reduce_scatter(own, [values(rank, count) for count in counts])
        assert torch.equal(own, sum(values(r, counts[rank]) for r in range(3)))
        mine = values(rank, 7 * scale)
        dist.reduce(mine, 2)
        due = sum(values(r, 7 * scale) for r in range(3)) if rank == 2 else values(rank, 7 * scale)
        assert torch.equal(mine, due)

    in_banyan(body)


def test_views_and_rare_types_arrive_as_they_are_indexed():
    def body(rank):
        grid = values(rank, 60_000).view(200, 300)
        turned = grid.t().contiguous().t() if rank == 1 else grid.clone()
        turned.requires_grad_()
        dist.all_reduce(turned, async_op=True)
        dist.barrier()
        assert torch.equal(turned, sum(values(r, 60_000).view(200, 300) for r in range(3)))

        columns = grid.clone()
        dist.broadcast(columns[:, ::2], 1)
        assert torch.equal(columns[:, ::2], values(1, 60_000).view(200, 300)[:, ::2])
        assert torch.equal(columns[:, 1::2], grid[:, 1::2])

        shared = torch.cat([values(rank, 10), torch.zeros(20)])
        dist.all_gather_single(shared, shared[:10])
        assert torch.equal(shared, torch.cat([values(r, 10) for r in range(3)]))

        conjugate = torch.tensor([complex(rank, 1)]).conj()
        gathered = [torch.empty(1, dtype=torch.complex64) for _ in range(3)]
        dist.group.WORLD.allgather([gathered], [conjugate]).wait()
        assert [each.item() for each in gathered] == [-1j, 1 - 1j, 2 - 1j]

        tiny = torch.empty(30, dtype=torch.float8_e4m3fn)
        dist.all_gather_single(tiny, values(rank, 10, tiny.dtype))
        assert torch.equal(tiny.float(), shared)
        with pytest.raises(banyan.InvalidArgumentError, match="float8_e4m3fn cannot be reduced"):
            dist.all_reduce(tiny)

    in_banyan(body)


def test_calls_that_share_memory_keep_their_order_though_they_are_staged(tmp_path):
    def body(rank):
        def in_order(name, *calls):
            """Rank 0's first call is unfinished when it makes its second."""
            if rank == 1:
                eventually((tmp_path / name).exists)
            works = [calls[0](async_op=True)]
            (tmp_path / name).touch()
            works += [call(async_op=True) for call in calls[1:]]
            for work in reversed(works):
                work.wait()

        view = torch.ones(4, 4).t()
        in_order("views", *[partial(dist.all_reduce, view)] * 2)
        assert view.eq(4).all()

        parts = [torch.zeros(3), torch.zeros(3)]
        gather = partial(dist.all_gather, parts, torch.ones(3))
        in_order("list", gather, partial(dist.all_reduce, parts[0]))
        assert [part.tolist() for part in parts] == [[2] * 3, [1] * 3]

        own = torch.zeros(3)
        scatter = partial(dist.reduce_scatter, own, [parts[1], parts[1]])
        in_order("scatter", partial(dist.all_reduce, parts[1]), scatter)
        assert own.eq(4).all()

        scaled = partial(dist.all_reduce, own, ReduceOp.PREMUL_SUM(0.25))
        in_order("scaled", partial(dist.all_reduce, own), scaled)
        assert own.eq(4).all()

    in_banyan(body, "ab")


def test_a_refused_call_leaves_its_tensors_alone():
    def body(rank):
        grid = torch.full((4, 4), 7.0)
        with pytest.raises(banyan.InvalidArgumentError):
            dist.group.WORLD.all_gather_single(grid[:, ::2], torch.ones(3))
        with pytest.raises(banyan.InvalidArgumentError, match="expanded"):
            dist.all_reduce(torch.ones(1).expand(3))
        counts = torch.ones(4, dtype=torch.int32)
        with pytest.raises(banyan.InvalidArgumentError, match="int32 cannot be reduced by PREMUL"):
            dist.reduce_scatter_single(counts[:2].clone(), counts, ReduceOp.PREMUL_SUM(2.0))
        dist.barrier()
        assert grid.eq(7).all()

        half = torch.zeros(1, dtype=torch.bfloat16)
        thrice = ReduceOp.PREMUL_SUM(torch.tensor([3.0]))
        dist.reduce_scatter_single(half, torch.ones(2, dtype=torch.bfloat16), thrice)
        assert half == 6

    in_banyan(body, "ab")


def test_a_mean_of_integers_does_not_overflow():
    def body(rank):
        types = [(torch.int8, 100), (torch.uint8, 200), (torch.int32, -2 * 10**9)]
        for (dtype, large), count in product([*types, (torch.int64, 2**62)], [1, 70_001]):
            mean = torch.full((2 * count,), large + 2 * rank, dtype=dtype)
            part = torch.ones(count, dtype=dtype)
            dist.reduce_scatter_single(part, mean, ReduceOp.AVG)
            dist.all_reduce(mean, ReduceOp.AVG)
            assert {*mean.tolist(), *part.tolist()} == {large + 1}

    in_banyan(body, "ab")


def test_a_work_has_its_result_once_it_has_been_waited_for():
    def body(rank):
        for turn in range(300):
            work = dist.all_reduce(torch.ones(1), async_op=True)
            if turn % 2:
                work.get_future()
            work.wait()
            assert work.get_future().value()[0] == 2
            assert dist.all_reduce(torch.ones(1), async_op=True).result()[0] == 2
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        with model.join(divide_by_initial_world_size=False):
            for _ in range(3 + rank):
                model.zero_grad()
                model(torch.ones(1)).sum().backward()
                assert model.module.bias.grad == 1

    in_banyan(body, "ab")


def test_a_group_can_follow_one_that_only_some_ranks_have_outlived():
    def body(rank):
        dist.init_process_group("gloo")
        first = dist.new_group(backend="banyan")
        pair = dist.new_group([0, 1], backend="banyan")
        dist.destroy_process_group(first)
        total = torch.ones(1)
        dist.all_reduce(total, group=dist.new_group(backend="banyan"))
        if rank < 2:
            dist.all_reduce(total, group=pair)
        return total.item()

    assert run_ranks(body, "abc") == [6, 6, 3]


def test_a_send_waits_for_nobody_and_keeps_to_its_group(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")

    def body(rank):
        pair = dist.new_group([1, 2])
        if rank == 1:
            works = [dist.isend(torch.tensor([1.0]), 2), dist.isend(torch.tensor([2.0]), 2, pair)]
        dist.barrier()
        got = torch.zeros(2)
        if rank == 1:
            assert all(work.wait() for work in works)
        elif rank == 2:
            assert dist.recv(got[:1], group=pair) == 1
            dist.recv(got[1:], 1)
            assert got.tolist() == [2, 1]
        mixed = torch.empty(3)
        dist.all_to_all_single(mixed, torch.arange(3.0) + 10 * rank)
        return mixed.tolist()

    assert in_banyan(body)[1] == [1, 11, 21]


def test_compression_is_for_its_own_group_alone():
    def body(rank):
        lossy = dist.new_group(pg_options=banyan.torch.backend.Options(compression="int8"))
        noise = torch.randn(100_000, generator=torch.Generator().manual_seed(rank))
        exact, rough, gathered = noise.clone(), noise.clone(), torch.empty(200_000)
        dist.all_reduce(exact)
        dist.all_reduce(rough, group=lossy)
        dist.all_gather_single(gathered, noise, lossy)
        assert torch.equal(gathered.view(2, -1).sum(0), exact)
        return ((rough - exact).norm() / exact.norm()).item()

    first, second = in_banyan(body, "ab")
    assert first == second
    assert 1e-4 < first < 0.03


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        (lambda: dist.all_reduce(torch.ones(50_001)), "an all-reduce (sum) of 50001 float32"),
        (lambda: dist.all_reduce(torch.ones(50_000).int()), "an all-reduce (sum) of 50000 int32"),
        (lambda: dist.broadcast(torch.ones(50_000), 2), "a broadcast of 50000 float32"),
        (dist.barrier, "a barrier"),
    ],
)
def test_ranks_that_disagree_get_an_error_that_names_both(odd, said):
    def body(rank):
        with pytest.raises(banyan.BanyanError) as caught:
            odd() if rank == 2 else dist.all_reduce(torch.ones(50_000))
        return str(caught.value)

    for message in in_banyan(body):
        assert f"rank 2 has called {said}" in message
        assert "has called an all-reduce (sum) of 50000 float32" in message


def test_a_rank_that_never_calls_is_named_through_ddp_too():
    def body(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
        dist.set_timeout(timedelta(seconds=2))
        if rank != 1:
            with pytest.raises(RuntimeError, match=r"timed out after 2s .* rank 1 has not called"):
                model(torch.ones(4)).sum().backward()

    in_banyan(body)


VICTIM = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("banyan", sys.argv[1], rank=int(sys.argv[2]), world_size=3)
assert "banyan" in sys.modules
values = torch.empty(500_000)
for step in range(int(sys.argv[3])):
    dist.all_reduce(values.fill_(step % 100))
    assert values.min() == values.max() == step % 100 * 3
    if step == 3:
        print("running", flush=True)
    stop = torch.tensor(os.path.exists(sys.argv[4]))
    dist.all_reduce(stop, dist.ReduceOp.MAX)
    if stop:
        break
"""


def start_victims(spawn, folder):
    """No launcher starts them, and they do not import Banyan."""
    store = f"file://{folder}/store"
    command = [sys.executable, "-c", VICTIM, store]
    ranks = [
        spawn(*command, rank, 10**9, folder / "stop", BANYAN_NODE=f"n{rank}", MARK=str(folder))
        for rank in range(3)
    ]
    for rank in ranks:
        assert rank.stdout.readline() == "running\n", rank.stderr.read()
    return ranks


def test_a_killed_rank_fails_the_others_by_name_even_if_it_started_the_scheduler(spawn, tmp_path):
    first, *others = start_victims(spawn, tmp_path)
    first.kill()
    for rank in others:
        assert "rank 0 on n0 died" in rank.communicate(timeout=60)[1]
        assert rank.returncode == 1
    eventually(lambda: not processes_with(f"MARK={tmp_path}"))


def test_a_killed_scheduler_only_delays_collectives(spawn, tmp_path):
    def scheduler():
        marked = processes_with(f"MARK={tmp_path}")
        return [pid for pid in marked if b"\0scheduler\0" in command_of(pid)]

    ranks = start_victims(spawn, tmp_path)
    (first,) = scheduler()
    os.kill(first, signal.SIGKILL)
    eventually(lambda: scheduler() not in ([], [first]))
    (tmp_path / "stop").touch()
    for rank in ranks:
        output_of(rank)
    eventually(lambda: not processes_with(f"MARK={tmp_path}"))


def command_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def test_two_programs_share_a_clusters_scheduler_with_no_server(daemons, spawn, tmp_path):
    folders = [tmp_path / "one", tmp_path / "two"]
    programs = []
    for folder in folders:
        folder.mkdir()
        programs += start_victims(spawn, folder)
    assert [len(job["workers"]) for job in daemons.status()["jobs"]] == [3, 3]
    for folder in folders:
        (folder / "stop").touch()
    for rank in programs:
        output_of(rank)
    eventually(lambda: not daemons.status()["jobs"])


def test_groups_may_be_destroyed_and_made_again_also_under_another_backend(tmp_path):
    def body(rank):
        for turn, backend in enumerate(["banyan", "banyan", "gloo"]):
            store = dist.FileStore(str(tmp_path / str(turn)), 3)
            dist.init_process_group(backend, store=store, rank=rank, world_size=3)
            for _ in range(2):
                pair = dist.new_group([0, 2], backend="banyan")
                if rank != 1:
                    total = torch.tensor([rank + turn])
                    dist.all_reduce(total, group=pair)
                    assert total == 2 + 2 * turn
                    dist.destroy_process_group(pair)
            dist.destroy_process_group()

    run_ranks(body, "abc")


def test_the_example_trains_with_fsdp(spawn):
    launched = spawn(*torchrun("--nproc-per-node=2", EXAMPLES / "fsdp.py"))
    assert "y = 3.00 x -1.00" in output_of(launched)


def test_pytorchs_own_suite_passes(spawn, tmp_path):
    """The one that is left out wants "banyan" in a log where PyTorch writes "custom"."""
    suite = Path(__file__).with_name("backend_suite.py")
    command = [sys.executable, "-m", "pytest", "-q", suite, "-k", "not ddp_logging_data_cpu"]
    run = spawn(*command, BACKEND="banyan", WORLD_SIZE="3", TEMP_DIR=str(tmp_path))
    report, _ = run.communicate(timeout=600)
    assert run.returncode == 0, report
    assert int(re.search(r"(\d+) passed", report)[1]) >= 65
