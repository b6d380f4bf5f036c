"""`vllm serve`, unpatched, beside examples/vllm_trainer.py. tools/try-rl runs it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import requests
import safetensors.torch
import torch

from support import EXAMPLES, free_port, torchrun

MODEL = Path(os.environ["TRY_RL_MODEL"])
FLAGS = (
    *("--dtype=bfloat16", "--enforce-eager", "--max-model-len=128", "--served-model-name=m"),
    *("--kv-cache-memory-bytes=67108864", "--gpu-memory-utilization=0.1", "--host=127.0.0.1"),
)
ENGINE = '--weight-transfer-config={"backend": "banyan"}'


class Replica:
    def __init__(self, start, model, *flags, port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process, self.log = start(
            "vllm", "serve", model, f"--port={self.port}", *FLAGS, *flags
        )

    def log_probabilities(self):
        deadline = time.monotonic() + 600
        while True:
            assert self.process.poll() is None, self.log.read_text()[-5000:]
            assert time.monotonic() < deadline
            with suppress(requests.ConnectionError):
                request = {
                    "model": "m",
                    "prompt": "A banyan is a fig.",
                    "max_tokens": 1,
                    "echo": True,
                }
                answer = requests.post(f"{self.url}/v1/completions", json=request | {"logprobs": 0})
                return answer.json()["choices"][0]["logprobs"]["token_logprobs"][1:-1]
            time.sleep(0.2)

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def start(tmp_path):
    variables = {
        "VLLM_SERVER_DEV_MODE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "1",
    }
    with ExitStack() as stack:

        def kill(process):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

        def run(*command):
            log = tmp_path / f"log-{time.monotonic_ns()}"
            process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.callback(kill, process)
            return process, log

        yield run


def step(trainer, number):
    process, log = trainer
    process.stdin.write(b"\n")
    process.stdin.flush()
    deadline = time.monotonic() + 600
    while f"step {number} has missed " not in log.read_text():
        assert process.poll() is None, log.read_text()[-5000:]
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return int(log.read_text().partition(f"step {number} has missed ")[2].split()[0])


def as_folder(state, folder, **changes):
    """Banyan has no part in this."""
    folder.mkdir()
    for file in [*MODEL.glob("*.json"), *MODEL.glob("*.txt")]:
        (folder / file.name).write_bytes(file.read_bytes())
    config = json.loads((MODEL / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    tensors = {
        name: each.bfloat16().contiguous()
        for name, each in state.items()
        if name != "lm_head.weight"
    }
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def train(start, tmp_path, model, replica, steps):
    example = EXAMPLES / "vllm_trainer.py", model, replica.url, f"--steps={steps}"
    arguments = "--nproc-per-node=2", *example, f"--save={tmp_path}", "--ask"
    return start(sys.executable, "-m", "torch.distributed.run", *torchrun(*arguments)[1:])


def test_a_replica_takes_each_version_and_catches_up_after_it_was_killed(start, tmp_path):
    replica = Replica(start, MODEL, ENGINE)
    trainer = train(start, tmp_path, MODEL, replica, steps=5)
    seen = [replica.log_probabilities()]
    for number in (1, 2, 3):
        assert step(trainer, number) == 0
        seen.append(replica.log_probabilities())
    assert len({tuple(each) for each in seen}) == 4
    replica.kill()
    assert step(trainer, 4) == 1
    replica = Replica(start, MODEL, ENGINE, port=replica.port)
    fresh = Replica(start, as_folder(torch.load(tmp_path / "step-3.pt"), tmp_path / "third"))
    assert fresh.log_probabilities() == seen[3]
    fresh.kill()
    assert replica.log_probabilities() == seen[0]
    assert step(trainer, 5) == 0
    fresh = Replica(start, as_folder(torch.load(tmp_path / "step-5.pt"), tmp_path / "fifth"))
    assert replica.log_probabilities() == fresh.log_probabilities()
    assert trainer[0].wait(60) == 0


def test_ranks_start_from_the_feed_and_take_only_their_slices(start, daemons, spawn, tmp_path):
    # Two ranks cannot share the model's three heads for keys, so this has two, in four layers.
    widths = {"q_proj": (0, 384), "k_proj": (0, 128), "v_proj": (0, 128), "o_proj": (1, 384)}
    state = {}
    for name, tensor in safetensors.torch.load_file(MODEL / "model.safetensors").items():
        dimension, width = widths.get(name.split(".")[-2], (0, len(tensor)))
        if "layers" not in name or int(name.split(".")[2]) < 4:
            state[name] = tensor.narrow(dimension, 0, width)
    sizes = {
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "num_hidden_layers": 4,
    }
    base = as_folder(state, tmp_path / "base", **sizes)
    empty = as_folder({}, tmp_path / "empty", **sizes)

    publisher = spawn("banyan", "worker", "sync", f"--publish={base}", "--watch")
    replica = Replica(start, empty, ENGINE, "--load-format=banyan", "--tensor-parallel-size=2")
    before = replica.log_probabilities()
    received = [
        each["received_tensor_bytes"] for each in daemons.status()["feeds"][0]["subscribers"]
    ]
    assert len(received) == 2
    weights = (base / "model.safetensors").stat().st_size
    others = sum(file.stat().st_size for file in base.iterdir()) - weights
    assert max(received) < 0.51 * weights + others
    publisher.kill()

    assert step(train(start, tmp_path, base, replica, steps=1), 1) == 0
    stepped = as_folder(torch.load(tmp_path / "step-1.pt"), tmp_path / "stepped", **sizes)
    after = replica.log_probabilities()
    replica.kill()
    assert (
        before != after == Replica(start, stepped, "--tensor-parallel-size=2").log_probabilities()
    )
