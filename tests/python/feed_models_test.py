import json
import os
import sys
import weakref

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from torch.distributed._functional_collectives import AsyncCollectiveTensor

import banyan
from models import raw
from support import output_of, run_ranks


def small_model(seed):
    torch.manual_seed(seed)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_attention_heads": 4,
        "vocab_size": 500,
    }
    config = transformers.LlamaConfig(num_hidden_layers=2, tie_word_embeddings=True, **sizes)
    return transformers.LlamaForCausalLM(config).eval()


def logits_of(model):
    return model(torch.tensor([[1, 2, 3]])).logits


def test_a_sharded_folder_goes_from_the_command_to_a_reader(daemons, spawn, tmp_path):
    model = small_model(0)
    model.save_pretrained(tmp_path / "saved", max_shard_size="30KB")
    for name in ("pytorch_model.bin", "training_args.bin", "._model.safetensors"):
        (tmp_path / "saved" / name).write_text(name)
    whole = banyan.Subscriber("f", staging=tmp_path)
    rows = banyan.Subscriber("f", staging=tmp_path, select=lambda name, shape: (slice(0, 2),))
    with whole, rows:
        output_of(spawn("banyan", "worker", "sync", "--job=f", f"--publish={tmp_path / 'saved'}"))
        version, sliced = whole.receive(), rows.receive()
    saved = {path.name: path.read_bytes() for path in (tmp_path / "saved").iterdir()}
    assert len(saved) > 4
    assert {path.name: path.read_bytes() for path in version.folder.iterdir()} == saved
    expected = dict(model.named_parameters())
    assert raw(version.tensors()) == raw(expected.items())
    assert raw(sliced.tensors()) == raw((name, each[:2]) for name, each in expected.items())
    assert (sliced.folder / "training_args.bin").read_bytes() == saved["training_args.bin"]
    assert not (sliced.folder / "pytorch_model.bin").exists()


def test_a_folder_that_was_saved_twice_never_gives_the_earlier_weights(daemons, spawn, tmp_path):
    def publish(folder, *sizes):
        for seed, size in enumerate(sizes):
            small_model(seed).save_pretrained(tmp_path / folder, max_shard_size=size)
        return spawn("banyan", "worker", "sync", "--job=f", f"--publish={tmp_path / folder}")

    refused = publish("sharded last", "1GB", "30KB")
    assert refused.wait(60) == 2
    assert "remove those of the earlier save" in refused.stderr.read()
    with banyan.Subscriber("f", staging=tmp_path) as reader:
        output_of(publish("whole last", "30KB", "1GB"))
        assert raw(reader.receive().tensors()) == raw(small_model(1).named_parameters())


@pytest.mark.parametrize("max_shard_bytes", [None, 30_000])
def test_a_trainers_tensors_arrive_as_a_folder_that_loads(daemons, tmp_path, max_shard_bytes):
    small_model(0).save_pretrained(tmp_path / "base")
    model = small_model(1)
    with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
        publisher.publish(
            model.state_dict(),
            files=tmp_path / "base",
            metadata={"step": 3, "note": '"ü"'},
            max_shard_bytes=max_shard_bytes,
        )
        version = reader.receive()
        sent = daemons.status()["feeds"][0]["publishers"][0]["sent_tensor_bytes"]
    assert version.metadata == {"step": 3, "note": '"ü"'}
    assert [name for name, _ in version.tensors()] == list(model.state_dict())
    assert (version.folder / "model.safetensors.index.json").exists() == bool(max_shard_bytes)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(version.folder)
    assert torch.equal(logits_of(loaded), logits_of(model))
    assert sent < 1.02 * sum(each.nbytes for each in model.parameters()), "tied weights go once"


def test_an_adapter_arrives_with_its_config(daemons, tmp_path):
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(small_model(0), config)
    config.save_pretrained(tmp_path / "adapter")
    with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
        publisher.publish(peft.get_peft_model_state_dict(adapted), files=tmp_path / "adapter")
        version = reader.receive()
    assert version.path.name == "adapter_model.safetensors"
    loaded = peft.PeftModel.from_pretrained(small_model(0), str(version.folder))
    assert torch.equal(logits_of(loaded), logits_of(adapted))


def test_a_job_starts_from_a_sharded_folder(tmp_path):
    model = small_model(0)
    model.save_pretrained(tmp_path, max_shard_size="30KB")

    def body(rank):
        os.environ["BANYAN_START_FROM"] = str(tmp_path)
        arrays = {name: np.zeros(each.shape, "f4") for name, each in model.named_parameters()}
        with banyan.join() as worker:
            worker.declare(arrays, banyan.Sgd(1))
        return arrays

    (arrays,) = run_ranks(body, "a")
    assert all(np.array_equal(arrays[n], each.detach()) for n, each in model.named_parameters())


def test_names_that_leave_the_folder_and_other_mistakes_are_refused(daemons):
    publisher = banyan.Publisher("f")
    for arguments, why in (
        ({"files": {"../config.json": b""}}, "within the version's folder"),
        ({"files": {"/tmp/config.json": b""}}, "within the version's folder"),
        ({"files": {"model.safetensors": b""}}, "a name that the tensors may need"),
        ({"files": {"config.json": "text or a path?"}}, "bytes or a Path"),
        ({"metadata": {"log": "x" * 20_000}}, "metadata is larger than the limit"),
        ({"dtype": torch.int8}, "floating type"),
    ):
        with pytest.raises(banyan.InvalidArgumentError, match=why):
            publisher.publish({}, **arguments)
    with pytest.raises(banyan.InvalidArgumentError, match="more than 4096 files"):
        publisher.publish({str(index): np.ones(1) for index in range(5000)}, max_shard_bytes=1)
    with pytest.raises(banyan.InvalidArgumentError, match="'w': it is given twice"):
        publisher.publish([("w", np.ones(1))] * 2)
    with pytest.raises(banyan.InvalidArgumentError, match="pairs of a name and a tensor"):
        publisher.publish(torch.nn.Linear(1, 1).parameters())


def test_the_smallest_types_keep_their_bits_in_tensors_and_in_files(daemons, spawn, tmp_path):
    noise = torch.randint(256, (4, 6), dtype=torch.uint8)
    names = ("float4_e2m1fn_x2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu")
    tensors = {name: noise.view(getattr(torch, name)) for name in names}
    reader = banyan.Subscriber("f", staging=tmp_path, select=lambda *_: (slice(1, 3), slice(2, 5)))
    with reader, banyan.Publisher("f") as publisher:
        publisher.publish(tensors, dtype=torch.float16)
        version = reader.receive()
    for name, tensor in version.tensors():
        assert tensor.dtype == tensors.pop(name).dtype
        assert torch.equal(tensor.view(torch.uint8), noise[1:3, 2:5])
    assert not tensors
    file = version.path.read_bytes()
    header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
    assert header["float4_e2m1fn_x2"]["shape"] == [2, 6]

    six = json.dumps({"w": {"dtype": "F6_E3M2", "shape": [2, 6], "data_offsets": [0, 9]}}).encode()
    (tmp_path / "six").write_bytes(len(six).to_bytes(8, "little") + six + bytes(range(9)))
    with banyan.Subscriber("g", staging=tmp_path) as reader:
        output_of(spawn("banyan", "worker", "sync", "--job=g", f"--publish={tmp_path / 'six'}"))
        assert reader.receive().path.read_bytes() == (tmp_path / "six").read_bytes()


def test_a_generator_may_drop_or_overwrite_each_tensor_that_it_has_given(daemons, tmp_path):
    def pairs():
        buffer, earlier = torch.zeros(1000), []
        for index in range(5):
            yield f"z{9 - index}", buffer.fill_(index // 2)
            fresh = torch.full((1000,), index)
            earlier.append(weakref.ref(fresh.untyped_storage()))
            yield f"a{index}", fresh
            del fresh
            assert sum(each() is not None for each in earlier) == 0

    with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
        publisher.publish(pairs())
        found = [(name, each.unique().item()) for name, each in reader.receive().tensors()]
    assert found == [pair for i in range(5) for pair in ((f"z{9 - i}", i // 2), (f"a{i}", i))]


def test_tensors_that_several_threads_copy_arrive_whole(daemons, tmp_path):
    sizes = [1, 3_000_001, 7, 0, 2_500_003, 65]
    tensors = {f"t{index}": torch.randn(size + 1)[1:] for index, size in enumerate(sizes)}
    tensors |= {"turned": torch.randn(900, 700).t(), "numpy": np.arange(10**6)}
    with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
        publisher.publish(tensors)
        got = dict(reader.receive().tensors())
        assert all(torch.equal(got[name], torch.as_tensor(each)) for name, each in tensors.items())


def test_tensors_that_wrap_others_are_not_taken_for_tied(daemons, tmp_path):
    wrapped = {name: AsyncCollectiveTensor(torch.full((3,), ord(name))) for name in "ab"}
    with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
        publisher.publish(wrapped)
        found = {name: each.tolist() for name, each in reader.receive().tensors()}
    assert found == {"a": [97] * 3, "b": [98] * 3}


def test_a_version_says_what_has_changed_since_the_readers_last(daemons, tmp_path):
    model = {name: np.zeros((200, 300), "f2") for name in "abc"}
    with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:

        def publish():
            publisher.publish(model)
            publisher.flush(replicas=1)

        publish()
        first = reader.receive()
        assert first.changed == ["a", "b", "c"]
        model["a"][150, 7] = -0.0
        publish()
        model |= {"new": np.ones(2), "c": np.zeros((200, 300), "f2")}
        publish()
        last = reader.receive()
        assert last.changed == ["a", "new"]
        changes = dict(last.changes(since=first))
        assert (list(changes), changes["a"].tolist(), changes["new"]) == (
            ["a", "new"],
            [45_007],
            None,
        )
        publish()
        assert reader.receive().changed == []


def test_tensors_stay_as_they_are_however_many_versions_follow(daemons, tmp_path):
    kept = []
    with banyan.Subscriber("f", staging=tmp_path) as reader, banyan.Publisher("f") as publisher:
        for step in range(12):
            publisher.publish({"w": torch.full((100_000,), step)})
            version = reader.receive()
            if step % 4 == 0:
                kept.append(dict(version.tensors())["w"])
            elif step % 4 == 1:
                kept.append(safetensors.torch.load_file(version.path)["w"])
    assert [each.unique().item() for each in kept] == [0, 1, 4, 5, 8, 9]


def test_a_program_may_start_its_own_scheduler(tmp_path):
    with (
        banyan.Scheduler("127.0.0.1:0") as scheduler,
        banyan.Subscriber("f", staging=tmp_path, **scheduler.options) as reader,
        banyan.Publisher("f", **scheduler.options) as publisher,
    ):
        publisher.publish({"w": np.ones(1)}, number=4)
        assert reader.receive().number == 4
        with pytest.raises(banyan.PermissionDeniedError):
            banyan.Publisher("g", scheduler=scheduler.options["scheduler"], token="x" * 64)


def test_the_plug_ins_are_declared_and_importing_banyan_loads_no_framework(spawn):
    program = """
import sys, banyan
from importlib.metadata import entry_points
groups = "vllm.general_plugins", "verl.plugins"
print([each.value for group in groups for each in entry_points(group=group)])
print([name for name in sys.modules if name.endswith(("torch", "vllm", "verl"))])
"""
    assert output_of(spawn(sys.executable, "-c", program)).splitlines() == [
        "['banyan.vllm:register', 'banyan.verl']",
        "[]",
    ]
