import multiprocessing
import os
import signal
import socket
import sys
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import banyan
from models import Transformer, new_model, raw
from support import EXAMPLES, eventually, free_port, output_of, processes_with, run_ranks


def test_the_example_runs(daemons, spawn):
    example = (sys.executable, EXAMPLES / "publish_weights.py")
    server = spawn(*example, "serve")
    output_of(spawn(*example, "train"))
    assert output_of(server).endswith("version 10 has a bias of 10\n")


def test_every_type_arrives_bit_for_bit_and_a_version_outlives_the_next(daemons, tmp_path):
    def body(rank):
        noise = torch.randint(256, (48,), dtype=torch.uint8)
        types = (torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.float8_e4m3fn)
        tensors = {str(dtype): noise.clone().view(dtype) for dtype in types} | {
            "odd": noise[:7],
            "flags": noise > 100,
            "transposed": torch.randn(3, 5).T,
            '../"ü"': torch.tensor(2.5),
            "empty": torch.zeros(0, 3),
        }
        with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
            assert reader.poll() is None
            assert publisher.publish(tensors) == 1
            expected = raw(tensors.items())
            tensors["odd"].zero_()
            first = reader.receive()
            assert publisher.publish({"other": np.arange(3)}, number=40) == 40
            second = reader.receive()
            assert reader.poll() is None
            assert (first.number, raw(first.tensors())) == (1, expected)
            assert [(n, each.tolist()) for n, each in second.tensors("numpy")] == [
                ("other", [0, 1, 2])
            ]
            with pytest.raises(banyan.InvalidArgumentError, match=r"'torch\.bfloat16' is BF16"):
                list(first.tensors("numpy"))
            with pytest.raises(banyan.TimedOutError, match="'f'"):
                reader.receive(timeout=0.01)

    run_ranks(body, "a")
    eventually(lambda: not list(tmp_path.glob("banyan-*")))


@pytest.mark.parametrize("mesh_shape", [(4,), (2, 2)])
def test_the_ranks_of_an_fsdp_trainer_publish_one_version(daemons, tmp_path, mesh_shape):
    def body(rank):
        distributed.init_process_group("gloo")
        mesh = init_device_mesh(
            "cpu", mesh_shape, mesh_dim_names=("copies", "rows")[-len(mesh_shape) :]
        )
        model = new_model(Transformer, 0)
        model.few_rows = torch.nn.Parameter(torch.randn(1, 3))
        model.register_buffer("count", torch.tensor(7))
        columns = torch.randn(5, 8)
        expected = raw([*model.state_dict().items(), ("columns", columns)])
        fully_shard(model, mesh=mesh)
        by_columns = distribute_tensor(columns, mesh["rows"], [Shard(1)])
        with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
            publisher.publish(model.state_dict() | {"columns": by_columns})
            version = reader.receive()
            assert raw(version.tensors()) == expected
            staged_bytes = version.path.stat().st_size
            distributed.barrier()
            (feed,) = daemons.status()["feeds"]
            distributed.barrier()
        sent = [each["sent_tensor_bytes"] for each in feed["publishers"]]
        received = {each["node"]: each["received_tensor_bytes"] for each in feed["subscribers"]}
        assert max(received.values()) < staged_bytes, "no byte is sent by two ranks"
        return sorted(each["node"] for each in feed["subscribers"]), sent

    hosts, sent = run_ranks(body, "aabb")[0]
    assert hosts == ["a", "b"], "a version is staged once for each host"
    assert min(sent) > 0


def test_slices_that_make_no_tensor_are_refused_by_name(daemons):
    def body(rank):
        publisher = banyan.Publisher("f")
        rows = np.zeros((2, 3), np.float32)
        for tensor, why in (
            (banyan.Slice(rows, (5, 3), 3 * rank), "no rank has its byte 24 of 60"),
            (banyan.Part(rows, (2, 7), (0, 4 * rank)), "no rank has its byte 12 of 56"),
            (banyan.Part(rows, (2, 5), (0, 2 * rank)), "rank 1's slice overlaps"),
            (banyan.Part(rows, (2, 3), (1, 0)), "1:3 lies outside its dimension 0"),
            (banyan.Slice(rows, (3, 3), rank), "rank 1's slice overlaps"),
            (rows[rank:], r"rank 0 has it as F32 \[2, 3\], but rank 1 has it as F32 \[1, 3\]"),
            (banyan.Slice(rows, (4, 2), 0), "no rows of"),
            (rows.astype(np.complex128), "complex128"),
        ):
            with pytest.raises(ValueError, match=f"tensor 'w'.*{why}"):
                publisher.publish({"w": tensor})
        return publisher.publish({"w": banyan.Slice(rows, (4, 3), 2 * rank)})

    assert run_ranks(body, "ab") == [1, 1]


def test_lazy_views_are_resolved_and_a_publisher_that_is_dropped_warns(daemons, tmp_path):
    def body(rank):
        with banyan.Subscriber("f", staging=tmp_path) as reader:
            publisher = banyan.Publisher("f")
            with pytest.raises(ValueError, match=r"'m'.*meta"):
                publisher.publish({"m": torch.empty(1, device="meta")})
            assert publisher.publish({"z": torch.tensor([1 + 2j]).conj()}, torch.tensor(7)) == 7
            assert safetensors.torch.load_file(reader.receive().path)["z"].item() == 1 - 2j
            with pytest.warns(RuntimeWarning, match="not closed"):
                del publisher

    run_ranks(body, "a")


def test_a_publishers_waits_name_what_is_missing(daemons):
    def body(rank):
        with pytest.raises(banyan.TimedOutError, match="waits for rank 1"):
            banyan.Publisher("two", workers=2, timeout=1).publish({})
        publisher = banyan.Publisher("one", timeout=1)
        publisher.publish({})
        with pytest.raises(banyan.TimedOutError, match="no subscriber"):
            publisher.flush()

    run_ranks(body, "a")


def test_readers_see_only_whole_versions_however_fast_they_come(daemons, tmp_path):
    def body(rank):
        if rank == 0:
            weights = {name: np.zeros(100_000, np.int32) for name in "xyz"}
            with banyan.Publisher("f", rank=0, workers=1) as publisher:
                ready.wait(60)
                for number in range(1, 201):
                    for each in weights.values():
                        each[:: 1 + number % 50] = number
                    publisher.publish(weights)
            return
        with banyan.Subscriber("f", staging=tmp_path) as reader:
            ready.wait(60)
            expected, number = np.zeros(100_000, np.int32), 0
            while number < 200:
                version = reader.receive()
                assert version.number > number
                for step in range(number + 1, version.number + 1):
                    expected[:: 1 + step % 50] = step
                number = version.number
                assert [(each == expected).all() for _, each in version.tensors("numpy")] == [1] * 3

    ready = multiprocessing.get_context("fork").Barrier(4)
    run_ranks(body, "tabb")


def test_a_daemons_error_reaches_its_reader(daemons, tmp_path, monkeypatch):
    monkeypatch.setenv("BANYAN_TOKEN", "not the scheduler's")
    reader = banyan.Subscriber("f", staging=tmp_path)
    with reader, pytest.raises(banyan.BanyanError, match="BANYAN_TOKEN"):
        reader.receive()


def value_of(version):
    return dict(version.tensors("numpy"))["w"].tolist()


def test_a_version_fails_at_all_ranks_and_the_next_is_of_one_step(daemons, tmp_path):
    def body(rank):
        with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
            with pytest.raises(banyan.BanyanError, match="tensor 'bad'"):
                publisher.publish({"w": banyan.Slice(np.ones(1), (2,), rank)} | rank_one(rank))
            with pytest.raises(ValueError, match="'w': ranks 0 and 1 give it different values"):
                publisher.publish({"w": np.full(2, rank)})
            assert publisher.publish({"w": banyan.Slice(np.full(1, 3), (2,), rank)}) == 1
            publisher.flush(replicas=2)
            version = reader.receive()
            both.wait(60)
            return value_of(version)

    def rank_one(rank):
        return {"bad": None} if rank == 1 else {}

    both = multiprocessing.get_context("fork").Barrier(2)
    assert run_ranks(body, "ab") == [[3, 3]] * 2


def test_ranks_may_list_their_tensors_in_any_order(daemons, tmp_path):
    def body(rank):
        distributed.init_process_group("gloo")
        mesh = init_device_mesh("cpu", (2,))
        whole = {"a": torch.arange(8.0).view(2, 4), "b": -torch.arange(8.0).view(2, 4)}
        parts = {name: distribute_tensor(each, mesh, [Shard(1)]) for name, each in whole.items()}
        with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
            publisher.publish(dict(sorted(parts.items(), key=lambda x: x[0], reverse=rank == 1)))
            assert raw(reader.receive().tensors()) == raw(whole.items())
            distributed.barrier()

    run_ranks(body, "ab")


def test_a_publisher_goes_on_after_a_timeout_and_with_a_rank_opened_again(daemons, tmp_path):
    def body(rank):
        def part(step):
            return {"w": banyan.Slice(np.full(1, step), (2,), rank)}

        publisher = banyan.Publisher("f", timeout=2)
        if rank == 0:
            with pytest.raises(banyan.TimedOutError, match="waits for rank 1"):
                publisher.publish(part(1))
        both.wait(60)
        if rank == 1:
            with pytest.raises(banyan.BanyanError, match="rank 0 has given this version up"):
                publisher.publish(part(1))
        assert publisher.publish(part(2)) == 1
        if rank == 1:
            publisher.close(flush=False)
            publisher = banyan.Publisher("f")
        both.wait(60)
        with banyan.Subscriber("f", staging=tmp_path) as reader:
            assert publisher.publish(part(3)) == 2
            assert value_of(reader.receive()) == [3, 3]
            both.wait(60)

    both = multiprocessing.get_context("fork").Barrier(2)
    run_ranks(body, "ab")


def test_a_rank_of_another_launch_never_joins_a_publisher(daemons):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"SLURM_JOB_ID": "1", "RANK": "0", "WORLD_SIZE": "2"}.items():
            patch.setenv(name, value)
        first = banyan.Publisher("f")
        patch.setenv("SLURM_JOB_ID", "2")
        patch.setenv("RANK", "1")
        with pytest.raises(banyan.BanyanError, match="has a publisher already: rank 0 of 2"):
            banyan.Publisher("f")
    first.close(flush=False)


def test_a_new_process_takes_a_rank_only_where_versions_have_numbers(daemons):
    def body(process):
        if process == 2:
            vacant.wait(60)
        publisher = banyan.Publisher("f", rank=min(process, 1), workers=2)
        if process < 2:
            publisher.publish({})
        if process == 1:
            publisher.close(flush=False)
            return vacant.set()
        with pytest.raises(banyan.BanyanError, match="rank 1 is a new process, while rank 0"):
            publisher.publish({})
        return publisher.publish({}, number=7)

    vacant = multiprocessing.get_context("fork").Event()
    assert run_ranks(body, "abb") == [7, None, 7]


def test_ranks_may_open_a_feed_again_one_after_the_other(daemons):
    def body(rank):
        first = banyan.Publisher("f")
        first.publish({})
        if rank == 1:
            reopened.wait(60)
        first.close(flush=False)
        second = banyan.Publisher("f")
        if rank == 0:
            threading.Timer(0.2, reopened.set).start()
        return [second.publish({}) for _ in range(2)]

    reopened = multiprocessing.get_context("fork").Event()
    numbers = run_ranks(body, "ab")
    assert numbers[0] == numbers[1]


def test_a_version_is_safe_once_its_subscribers_have_taken_it_and_gone(daemons, tmp_path):
    with banyan.Publisher("f", timeout=5) as publisher:
        publisher.publish({"w": np.ones(1)})
        with banyan.Subscriber("f", staging=tmp_path) as reader:
            reader.receive()
        eventually(lambda: not daemons.status()["feeds"][0]["subscribers"])
        assert publisher.flush() == 0


def test_numbers_pair_the_calls_after_a_timeout_at_one_rank(daemons):
    def body(rank):
        publisher = banyan.Publisher("f", timeout=2)
        if rank == 0:
            with pytest.raises(banyan.TimedOutError):
                publisher.publish({}, number=1)
        both.wait(60)
        return [publisher.publish({}, number=number) for number in (2, 3)]

    both = multiprocessing.get_context("fork").Barrier(2)
    assert run_ranks(body, "ab") == [[2, 3]] * 2


def test_flush_counts_replicas_and_a_path_means_one_version(daemons, tmp_path):
    def body(rank):
        with banyan.Publisher("f", timeout=3) as publisher:
            readers = [banyan.Subscriber("f", staging=tmp_path, node=node) for node in "xy"]
            paths = []
            for step in range(3):
                publisher.publish({"w": np.full(1, step)})
                assert publisher.flush(replicas=2) == 2
                assert value_of(readers[1].poll()) == [step]
                paths.append(readers[0].poll().path)
            assert [path.exists() for path in paths] == [False, False, True]
            assert safetensors.torch.load_file(paths[2])["w"].item() == 2
            with pytest.raises(banyan.TimedOutError, match="2 of 3 subscribers have it"):
                publisher.flush(replicas=3)

    run_ranks(body, "a")
    eventually(lambda: not list(tmp_path.glob("banyan-*")))


def test_a_restarted_reader_gets_only_what_the_feed_confirms(daemons, spawn, tmp_path):
    program = f"""
import banyan, time
reader = banyan.Subscriber("f", staging={str(tmp_path)!r})
print(reader.receive().number, flush=True)
time.sleep(600)
"""

    def first_version():
        reader = spawn(sys.executable, "-c", program, REPLICA=tmp_path)
        number = int(reader.stdout.readline())
        replica = processes_with(f"REPLICA={tmp_path}")
        for how in (signal.SIGSTOP, signal.SIGKILL):
            for process in replica:
                os.kill(process, how)
        eventually(lambda: not processes_with(f"REPLICA={tmp_path}"))
        return number

    with banyan.Publisher("f") as publisher:
        publisher.publish({"w": np.ones(3)})
        assert first_version() == 1
        publisher.publish({"w": np.zeros(3)}, number=500)
        assert first_version() == 500
        assert first_version() == 500
        publisher.close(flush=False)
    with banyan.Subscriber("f", staging=tmp_path) as reader, pytest.raises(banyan.TimedOutError):
        reader.receive(timeout=1)


def test_a_new_runs_readers_never_get_the_last_runs_version(daemons, spawn, tmp_path):
    last_run = "with banyan.Publisher('policy') as p: p.publish({'w': numpy.zeros(3)}, 500)"
    with banyan.Subscriber("policy", staging=tmp_path, node="old") as old:
        output_of(spawn(sys.executable, "-c", f"import banyan, numpy\n{last_run}"))
        assert old.receive().number == 500
        with banyan.Publisher("policy") as publisher:
            eventually(lambda: daemons.status()["feeds"][0]["version"] is None)
            beside = banyan.Subscriber("policy", staging=tmp_path, node="old")
            apart = banyan.Subscriber("policy", staging=tmp_path, node="new")
            eventually(lambda: len(daemons.status()["feeds"][0]["subscribers"]) == 2)
            assert (beside.poll(), apart.poll()) == (None, None)
            publisher.publish({"w": np.ones(3)}, 1)
            assert [each.receive().number for each in (old, beside, apart)] == [1, 1, 1]
        # A publisher that the same process opens again is of the same run.
        with banyan.Publisher("policy"), banyan.Subscriber("policy", staging=tmp_path) as late:
            assert late.receive().number == 1


@pytest.mark.parametrize(
    "ending", ["with publisher: publish(); sys.exit(0)", "publish()", "publish(); del publisher"]
)
def test_status_0_means_that_the_last_version_has_arrived(daemons, spawn, tmp_path, ending):
    program = f"""
import sys, numpy, banyan
publisher = banyan.Publisher("f", timeout=float(sys.argv[1]))
def publish(): publisher.publish({{"w": numpy.ones(1 << 22)}})
{ending}
"""
    assert spawn(sys.executable, "-c", program, 0.5).wait(60) == 1
    with banyan.Subscriber("f", staging=tmp_path) as reader:
        output_of(spawn(sys.executable, "-c", program, 60))
        assert reader.poll() is not None


def test_a_full_staging_folder_is_named_at_both_ends(daemons, spawn, tmp_path):
    program = f"""
import numpy, banyan
reader = banyan.Subscriber("f", staging={str(tmp_path / "small")!r}, node="small")
publisher = banyan.Publisher("f", timeout=2)
publisher.publish({{"w": numpy.ones(1 << 20)}})
for call in reader.receive, publisher.close:
    try: call()
    except banyan.BanyanError as error: print(error)
"""
    mount = 'mkdir "$0" && mount -t tmpfs -o size=2m small "$0" && exec "$@"'
    inside = ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path / "small")
    received, flushed = output_of(spawn(*inside, sys.executable, "-c", program)).splitlines()
    assert "No space left on device" in received
    assert "the subscriber on small has failed" in flushed


def test_a_missing_scheduler_is_named(tmp_path, monkeypatch):
    absent = f"127.0.0.1:{free_port()}"
    with (
        banyan.Subscriber("f", staging=tmp_path, scheduler=absent) as reader,
        pytest.warns(RuntimeWarning, match=f"waiting for the scheduler at {absent}"),
        pytest.raises(banyan.TimedOutError, match="waiting for the scheduler"),
    ):
        reader.receive(timeout=5)

    def refuse(*arguments, **keywords):
        raise ConnectionRefusedError

    monkeypatch.setattr(socket, "create_connection", refuse)
    for end in (banyan.Publisher, banyan.Subscriber):
        with pytest.raises(ValueError, match="BANYAN_SCHEDULER"):
            end("f")
