import multiprocessing

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import banyan
from banyan.torch._stand_in import Held, Reads
from models import raw
from support import run_ranks


def received_bytes(daemons):
    (feed,) = daemons.status()["feeds"]
    return {each["node"]: each["received_tensor_bytes"] for each in feed["subscribers"]}


def test_a_subscriber_gets_only_its_parts_and_then_only_their_changes(daemons, tmp_path):
    chosen = {
        "columns": (slice(None), slice(100, 357)),
        "inner": (slice(1, None), slice(-3, None), slice(0, 5)),
        "rows": slice(2, 4),
        "none of it": (slice(3, 3),),
        "scalar": (),
    }

    def body(rank):
        random = np.random.default_rng(0)
        shapes = {"columns": (500, 1000), "inner": (3, 4, 7), "rows": (5,), "none of it": (9, 2)}
        shapes |= {"scalar": (), "left out": (1 << 20,)}
        model = {
            name: random.integers(256, size=shape).astype("u1") for name, shape in shapes.items()
        }
        reader = banyan.Subscriber("f", staging=tmp_path, select=lambda name, _: chosen.get(name))
        with reader, banyan.Publisher("f") as publisher:
            totals = []
            for _ in range(4):
                model["columns"][random.random((500, 1000)) < 0.01] += 1
                publisher.publish(model)
                publisher.flush(replicas=1)
                version = reader.receive()
                expected = {name: model[name][part].tolist() for name, part in chosen.items()}
                assert {name: each.tolist() for name, each in version.tensors("numpy")} == expected
                totals.append(received_bytes(daemons)["a"])
            assert version.changed == ["columns"]
            assert safetensors.torch.load_file(version.path)["columns"].shape == (500, 257)
            return totals

    totals = run_ranks(body, "a")[0]
    assert totals[0] < 1.01 * 500 * 257
    assert max(np.diff(totals)) < 0.05 * 500 * 257


@pytest.mark.parametrize(
    ("selection", "why"),
    [
        ((slice(0, 5),), r"the selection slice\(0, 5, None\) lies outside its shape \[4, 2\]"),
        ((slice(3, 1),), "lies outside"),
        ((slice(None),) * 3, "3 slices for its shape"),
        ((slice(0, 4, 2),), "step is not 1"),
        ((1,), "a tuple of slices"),
    ],
)
def test_a_selection_outside_a_tensor_is_named_at_both_ends(daemons, tmp_path, selection, why):
    publisher = banyan.Publisher("f", timeout=1)
    with banyan.Subscriber("f", staging=tmp_path, select=lambda *_: selection) as reader:
        publisher.publish({"w": np.ones((4, 2))})
        with pytest.raises(banyan.InvalidArgumentError, match=f"tensor 'w'.*{why}"):
            reader.receive()
        with pytest.raises(banyan.TimedOutError, match="has failed: its select has raised"):
            publisher.close()


def test_a_reader_that_selects_no_byte_is_no_replica(daemons, tmp_path):
    publisher = banyan.Publisher("f", timeout=1)
    with banyan.Subscriber("f", staging=tmp_path, select=lambda *_: (slice(0, 0),)) as reader:
        publisher.publish({"w": np.ones((4, 2), "f2")}, files={"config.json": b"{}"})
        ((name, empty),) = reader.receive().tensors()
        assert (name, empty.shape, empty.dtype) == ("w", (0, 2), torch.float16)
        with pytest.raises(banyan.TimedOutError, match="no subscriber"):
            publisher.close()


def test_fsdp_over_tensor_parallelism_publishes_with_no_collective(daemons, tmp_path):
    def body(rank):
        distributed.init_process_group("gloo")
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("rows", "tensor"))
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(6, 12), nn.Linear(12, 7))
        expected = raw(model.state_dict().items())
        parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
        state = fully_shard(model, mesh=mesh["rows"]).state_dict()
        partial = DTensor.from_local(torch.ones(2), mesh["rows"], [Partial()])
        distributed.barrier()
        distributed.destroy_process_group()
        with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
            with pytest.raises(banyan.BanyanError, match=r"'sum'.*redistribute it first"):
                publisher.publish({"sum": partial})
            publisher.publish(state)
            assert raw(reader.receive().tensors()) == expected
            everybody.wait(60)

    everybody = multiprocessing.get_context("fork").Barrier(4)
    run_ranks(body, "aabb")


@pytest.mark.parametrize("form", [dict, iter])
def test_ranks_that_have_the_same_tensors_each_send_a_share(daemons, tmp_path, form):
    def body(rank):
        torch.manual_seed(0)
        model = {
            "rows": torch.randn(301, 500),
            "one row": torch.randn(1, 150_001),
            "transposed": torch.randn(500, 301).T,
            "numpy": torch.randn(301, 500).numpy(),
        }
        with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
            publisher.publish(form(list(model.items())), dtype=torch.float16)
            for name, tensor in reader.receive().tensors():
                assert torch.equal(tensor, torch.as_tensor(model.pop(name)).half())
            assert not model
            everybody.wait(60)
            sent = [
                each["sent_tensor_bytes"] for each in daemons.status()["feeds"][0]["publishers"]
            ]
            everybody.wait(60)
            return sent

    everybody = multiprocessing.get_context("fork").Barrier(3)
    assert max(run_ranks(body, "aaa")[0]) < 1.02 * 4 * 301 * 500 * 2 / 3


LOADERS = {
    "rows": (lambda t: t.narrow(0, 2, 3), (slice(2, 5), slice(0, 8))),
    "columns": (lambda t: t.chunk(2, dim=1)[1], (slice(0, 6), slice(4, 8))),
    "transposed": (lambda t: t.t()[1:3].contiguous(), (slice(0, 6), slice(1, 3))),
    "heads": (lambda t: t.view(3, 2, 8)[1:, 0].reshape(-1), (slice(2, 5), slice(0, 8))),
    "flat": (lambda t: t.flatten()[6:11], (slice(0, 2), slice(0, 8))),
    "cast": (lambda t: t[4].data.to(torch.float64) * 2, (slice(4, 5), slice(0, 8))),
    "two parts": (lambda t: torch.cat([t[1, :2], t[3, 4:6]]), (slice(1, 4), slice(0, 6))),
    "in place": (lambda t: t[0].add_(1), (slice(0, 6), slice(0, 8))),
    "other bits": (lambda t: t.view(torch.int16)[0], (slice(0, 6), slice(0, 8))),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", LOADERS)
def test_a_dry_run_finds_what_a_loader_reads_and_that_is_all_it_needs(name, mode):
    take, bounds = LOADERS[name]
    whole = torch.arange(48.0).view(6, 8)
    expected = take(whole.clone())
    with mode():
        reads = Reads(whole.shape, whole.dtype)
        torch.empty_like(expected, device="meta").copy_(take(reads.stand_in()))
        assert reads.bounds == bounds
        held = Held("w", whole[bounds].clone(), whole.shape, bounds)
        assert torch.equal(torch.empty_like(expected).copy_(take(held.stand_in())), expected)


def test_a_loader_that_reads_beyond_its_part_is_stopped():
    stand_in = Held("w", torch.ones(2, 8), (6, 8), (slice(2, 4), slice(0, 8))).stand_in()
    with pytest.raises(banyan.BanyanError, match="'w': the loader now takes other parts"):
        torch.empty(2, 8).copy_(stand_in[3:5])
