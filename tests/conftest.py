import os
import subprocess
from contextlib import ExitStack

import pytest

from support import Daemons


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch, tmp_path):
    for name in os.environ:
        if name.startswith(("BANYAN_", "SLURM_", "OMPI_", "DMLC_", "NCCL_", "TORCHELASTIC_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BANYAN_TIMEOUT", "60")
    monkeypatch.setenv("BANYAN_RDMA_DEVICES", "none")
    monkeypatch.setenv("BANYAN_RENDEZVOUS_DIR", str(tmp_path / "rendezvous"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def spawn():
    """Starts processes that are killed when the test ends."""
    with ExitStack() as stack:

        def start(*command, **variables):
            process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def daemons(spawn, tmp_path, monkeypatch):
    started = Daemons(spawn, tmp_path)
    monkeypatch.setenv("BANYAN_SCHEDULER", started.address)
    return started
