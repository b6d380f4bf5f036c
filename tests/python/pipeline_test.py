import json
import re
import runpy
import subprocess
import sys
import time
import weakref
from collections import OrderedDict
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pytest
import torch
from torch import nn

import banyan
import banyan.torch
from support import EXAMPLES, output_of, run_ranks

EXAMPLE = EXAMPLES / "pipeline.py"
# Later tests fork this process, and OpenMP hangs in a child once it has had threads.
torch.set_num_threads(1)
runs_the_example = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="the example uses PyTorch 2.13's pipelining"
)


def column(profile, key, size=0):
    return [layer["samples"][size][key] for layer in profile["layers"]]


def test_a_profile_has_each_layers_bytes_and_leaves_the_model_alone(tmp_path):
    relu = nn.ReLU(inplace=True)
    model = nn.Sequential(nn.Embedding(10, 8), relu, nn.BatchNorm1d(8), nn.Dropout(), relu)
    state = {name: value.clone() for name, value in model.state_dict().items()}
    random = torch.get_rng_state()
    with torch.no_grad():
        profile = banyan.torch.profile_layers(
            model, torch.arange(3), tmp_path / "p.json", micro_batches=[16, 2]
        )
    assert profile == json.loads((tmp_path / "p.json").read_text())
    assert [layer["name"] for layer in profile["layers"]][-2:] == ["3:Dropout", "4:ReLU"]
    assert [layer["parameter_bytes"] for layer in profile["layers"]] == [320, 0, 64, 0, 0]
    assert column(profile, "activation_bytes") == [64] * 5
    assert column(profile, "activation_bytes", 1) == [512] * 5
    assert column(profile, "saved_bytes", 1)[:2] == [128, 512]
    assert torch.equal(random, torch.get_rng_state())
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert all(each.grad is None for each in model.parameters())


def test_times_go_to_the_layer_and_the_pass_that_took_them(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def spend(seconds):
        clock[0] += seconds

    class Fork(nn.Linear):
        def forward(self, values):
            spend(len(values) ** 2)
            result = super().forward(values)
            result.register_hook(lambda _: spend(7))
            return result, values.long()

    class Join(nn.Module):
        def forward(self, left, right):
            return left + right

    def loss(output):
        spend(100)
        return output.sum()

    layers = {"fork": Fork(2, 2), "join": Join()}
    profile = banyan.torch.profile_layers(layers, torch.ones(1, 2), micro_batches=[3], loss=loss)
    assert column(profile, "forward_s") == [9, 100]
    assert column(profile, "backward_s") == [7, 0]
    assert column(profile, "activation_bytes") == [3 * 2 * (4 + 8), 3 * 2 * 4]


def test_under_autocast_only_one_layers_copy_is_alive():
    copies = []

    class Counted(nn.Linear):
        def forward(self, values):
            assert all(each() is None or each() is self.weight for each in copies)
            copies.append(weakref.ref(self.weight))
            return super().forward(values)

    with torch.autocast("cpu"):
        banyan.torch.profile_layers(
            [Counted(2, 2), nn.ReLU()], torch.ones(1, 2), micro_batches=[1], repeats=1
        )
    assert len(copies) == 2


def test_inference_mode_does_not_hide_the_backward_pass():
    with torch.inference_mode():
        profile = banyan.torch.profile_layers(
            [nn.Linear(2, 2)], torch.ones(1, 2), micro_batches=np.array([4])
        )
    assert column(json.loads(json.dumps(profile)), "saved_bytes") == [4 * 2 * 4]


@pytest.mark.parametrize(
    ("layers", "keywords", "message"),
    [
        (nn.Linear(2, 2), {}, "in the order in which they run"),
        ([], {}, "in the order in which they run"),
        (nn.Sequential(OrderedDict(a=nn.Linear(2, 3), b=nn.Linear(2, 2))), {}, "layer 1, 'b'"),
        ([nn.LSTM(2, 2)], {}, "layer 0, '0:LSTM': its output must be"),
        ([nn.BatchNorm1d(2)], {}, "running a micro-batch of 1"),
        ([nn.ReLU()], {"micro_batches": [0]}, "micro_batches"),
    ],
)
def test_what_cannot_be_profiled_is_refused(layers, keywords, message):
    with pytest.raises(banyan.InvalidArgumentError, match=message):
        banyan.torch.profile_layers(layers, torch.ones(1, 2), **keywords)


def example(*arguments):
    sys.argv = [str(EXAMPLE), "--steps=6", *map(str, arguments)]
    with redirect_stdout(StringIO()) as output:
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    return output.getvalue()


def losses(output):
    return [float(each) for each in re.findall(r"loss (\S+)", output)]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    profile = tmp_path_factory.mktemp("pipeline") / "profile.json"
    body = lambda _: example("--profile", profile, "--sizes", 2, 8) + example("--batch=48")  # noqa: E731
    expected = losses(run_ranks(body, "a")[0])
    assert len(expected) == 6
    assert expected[-1] < 0.9 * expected[0]
    return profile, pytest.approx(expected, abs=1e-4)


def plan(profile, folder, *flags):
    command = ["banyan", "partition", f"--profile={profile}", "--batch=48", "--json", *flags]
    text = subprocess.check_output([*command, f"--topology={EXAMPLES / 'spine-leaf.yaml'}"])
    (folder / "plan.json").write_bytes(text)
    return folder / "plan.json"


@runs_the_example
def test_the_example_has_the_losses_of_one_process_under_torchrun(spawn, alone, tmp_path):
    file = plan(alone[0], tmp_path, "--hosts=gpu[0-3]", "--replicas=2")
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4")
    assert losses(output_of(spawn(*torchrun, EXAMPLE, "--plan", file, "--steps=6"))) == alone[1]


def awkward_model():
    class Fork(nn.Linear):
        def forward(self, values):
            return super().forward(values).T.contiguous().T, values

    class Join(nn.Linear):
        def forward(self, left, right):
            return super().forward(left * right)

    layers = nn.Linear(4, 4), nn.ReLU(inplace=True), Fork(4, 4), Join(4, 4)
    return nn.Sequential(*layers), lambda size: (torch.randn(size, 4), torch.randint(4, (size,)))


@runs_the_example
def test_stages_may_work_in_place_and_pass_views_and_tuples(tmp_path):
    model = f"--model={__name__}:awkward_model"
    expected = losses(run_ranks(lambda _: example(model, "--batch=48"), "a")[0])
    assert len(expected) == 6
    stages = [{"hosts": ["h"], "first_layer": at, "last_layer": at} for at in range(4)]
    file = tmp_path / "plan.json"
    terms = {"schedule": "1f1b", "batch": 48, "micro_batches": 6, "micro_batch": 8}
    file.write_text(json.dumps({**terms, "stages": stages}))
    output = run_ranks(lambda _: example(model, "--plan", file), "abcd")[0]
    assert losses(output) == pytest.approx(expected, abs=1e-4)


@runs_the_example
@pytest.mark.parametrize("schedule", ["gpipe", "1f1b"])
def test_each_stage_is_a_job_on_its_planned_hosts(daemons, alone, tmp_path, schedule):
    file = plan(
        alone[0], tmp_path, "--hosts=gpu[0-3],ps[0-1]", "--replicas=2", f"--schedule={schedule}"
    )
    for stage in range(3):
        daemons.start_server(f"--job=stage{stage}")
    hosts = ["ps0", "gpu1", "ps1", "gpu0", "gpu3", "gpu2"]

    def body(rank):
        output = example("--plan", file)
        return output, daemons.status() if rank == 0 else None

    output, status = run_ranks(body, hosts)[0]
    assert losses(output) == alone[1]
    jobs = {job["name"]: job for job in status["jobs"] + status["ended_jobs"]}
    for index, stage in enumerate(json.loads(file.read_text())["stages"]):
        job = jobs[f"stage{index}"]
        assert {worker["node"] for worker in job["workers"]} == set(stage["hosts"])
        assert job["rounds"] >= 5
