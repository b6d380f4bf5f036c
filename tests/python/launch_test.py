import json
import os
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy
import pytest
from torch import distributed

import banyan
from support import EXAMPLES, eventually, free_port, output_of, processes_with, run_ranks, torchrun

NUMPY_EXAMPLE = (sys.executable, EXAMPLES / "linear_regression.py")
FITTED = "y = 3.00 x -1.00\n"

# Ranks may share their output, so the line goes in one write. An unbuffered print makes several.
MEAN_OF_RANKS = """
import os, numpy, banyan
with banyan.join() as worker:
    mean = numpy.full(1, worker.rank, "f")
    worker.declare({"t": banyan.Tensor(mean, initial=False)})
    worker.all_reduce("t", mean)
    worker.end_round().wait()
os.write(1, f"{worker.rank} {worker.workers} {mean[0]}{os.linesep}".encode())
"""


@pytest.fixture(autouse=True)
def nothing_is_left(monkeypatch, tmp_path, spawn):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    yield
    eventually(lambda: not processes_with(str(scratch)))
    assert not list(scratch.glob("banyan-*"))


def test_a_program_runs_alone_and_under_banyan_run(spawn):
    assert output_of(spawn(*NUMPY_EXAMPLE)) == FITTED
    assert output_of(spawn("banyan", "run", "-n", 3, "--", *NUMPY_EXAMPLE)) == FITTED


@pytest.mark.parametrize("example", ["ddp_hook.py", "distributed_optimizer.py"])
def test_the_examples_run_under_plain_torchrun(spawn, example):
    assert output_of(spawn(*torchrun("--nproc-per-node=2", EXAMPLES / example))).endswith(FITTED)


def test_a_job_goes_on_when_its_own_scheduler_is_killed(tmp_path):
    def schedulers():
        return [
            pid
            for pid in processes_with(str(tmp_path / "scratch"))
            if b"\0scheduler\0" in Path(f"/proc/{pid}/cmdline").read_bytes()
        ]

    def body(rank):
        mean = numpy.full(1, rank, "f")
        with banyan.join() as worker:
            worker.declare({"t": banyan.Tensor(mean, initial=False)})
            if rank == 0:
                (first,) = schedulers()
                os.kill(first, signal.SIGKILL)
                eventually(lambda: set(schedulers()) - {first})
            worker.all_reduce("t", mean)
            worker.end_round().wait()
        return mean[0]

    assert run_ranks(body, "aa") == [0.5, 0.5]


def start_ranks(spawn, count, variables):
    """Each under a stand-in for the launcher's process on its host, which ends when it does."""
    command = ("sh", "-c", 'env "$@"; exit $?', "sh")
    return [
        spawn(
            *command,
            *(f"{name}={value}" for name, value in variables(rank).items()),
            *(sys.executable, "-c", MEAN_OF_RANKS),
            BANYAN_NODE=f"host{rank // 2}",
        )
        for rank in range(count)
    ]


def slurm(rank):
    return {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_PROCID": rank, "SLURM_NTASKS": 4}


def open_mpi(rank):
    return {"PMIX_NAMESPACE": "a@1", "OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": 4}


def mpich(rank):
    return {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "PMI_RANK": rank, "PMI_SIZE": 4}


def script_under_slurm(rank):
    return slurm(rank) | {"WORLD_SIZE": 4}


@pytest.mark.parametrize("launcher", [slurm, open_mpi, mpich, script_under_slurm])
def test_ranks_without_pytorch_meet_in_a_folder(spawn, tmp_path, launcher):
    outputs = map(output_of, start_ranks(spawn, 4, launcher))
    assert list(outputs) == [f"{rank} 4 1.5\n" for rank in range(4)]
    assert not list((tmp_path / "rendezvous").iterdir())


@pytest.mark.parametrize("apart", [False, True])
def test_the_token_never_lies_on_the_board(spawn, tmp_path, apart):
    program = """
import sys
from banyan import _rendezvous
from banyan._launch import find_cluster
put = _rendezvous.FolderBoard.put
_rendezvous.FolderBoard.put = lambda *call: (print(call[2], file=sys.stderr), put(*call))
import numpy, banyan
from banyan import _worker
def find_and_tell(settings):
    found = find_cluster(settings)
    print(found.settings.text("token"))
    return found
_worker.find_cluster = find_and_tell
with banyan.join() as worker:
    worker.declare({"t": numpy.zeros(1, "f")})
    worker.barrier().wait()
"""
    ranks = []
    for rank in range(2):
        temporary = tmp_path / "scratch" / str(rank * apart)
        temporary.mkdir(exist_ok=True)
        variables = slurm(rank) | {"SLURM_NTASKS": 2, "TMPDIR": temporary}
        assignments = (f"{name}={value}" for name, value in variables.items())
        command = ("sh", "-c", 'env "$@"; exit $?', "sh", *assignments)
        ranks.append(spawn(*command, sys.executable, "-c", program))
    tokens, boards = zip(*(each.communicate(timeout=60) for each in ranks), strict=True)
    assert [each.returncode for each in ranks] == [0, 0], boards
    assert tokens[0] == tokens[1]
    assert len(tokens[0].strip()) == 64
    assert tokens[0].strip() not in "".join(boards)
    assert ('"masked"' if apart else '"file"') in boards[0]


def test_the_variables_of_byteps_name_the_ranks_and_the_scheduler(spawn, tmp_path):
    port = free_port()
    scheduler = spawn("banyan", "scheduler", f"--listen=127.0.0.1:{port}")
    common = {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_PS_ROOT_PORT": str(port)}
    servers = [spawn("banyan", "server", **common) for _ in range(2)]
    common |= {"DMLC_NUM_WORKER": 2, "DMLC_NUM_SERVER": 2, "BYTEPS_LOCAL_SIZE": 2}
    ranks = start_ranks(
        spawn, 4, lambda rank: common | {"DMLC_WORKER_ID": rank // 2, "BYTEPS_LOCAL_RANK": rank % 2}
    )
    assert list(map(output_of, ranks)) == [f"{rank} 4 1.5\n" for rank in range(4)]
    assert [server.wait(60) for server in servers] == [0, 0]
    scheduler.kill()


def errors_of(ranks):
    return [each.communicate(timeout=60)[1].splitlines()[-1] for each in ranks]


def test_two_launches_of_mpich_at_once_stay_apart(spawn):
    proxy = 'for r in 0 1; do PMI_RANK=$r PMI_SIZE=2 "$0" -c "$1" & done; wait'
    launches = [
        spawn(
            "sh",
            "-c",
            proxy,
            sys.executable,
            MEAN_OF_RANKS.replace('rank, "f"', f'rank + {base}, "f"'),
        )
        for base in (0, 10)
    ]
    outputs = [sorted(output_of(each).splitlines()) for each in launches]
    assert outputs == [["0 2 0.5", "1 2 0.5"], ["0 2 10.5", "1 2 10.5"]]


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"RANK": "0"}, "RANK and WORLD_SIZE"),
        ({"WORLD_SIZE": "2"}, "RANK and WORLD_SIZE"),
        ({"LOCAL_RANK": "1"}, "RANK and WORLD_SIZE"),
        ({"WORLD_SIZE": "2", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, "RANK and WORLD_SIZE"),
        ({"PMIX_RANK": "0"}, "PMI_RANK and PMI_SIZE"),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "OMPI_COMM_WORLD_RANK"),
        ({"DMLC_NUM_WORKER": "2"}, "DMLC_WORKER_ID"),
        ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}, "SLURM_PROCID"),
        ({"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, "srun"),
        ({"BANYAN_WORKERS": "2"}, "BANYAN_RANK"),
    ],
)
def test_half_a_launchers_variables_are_refused(monkeypatch, variables, named):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for start in (banyan.join, lambda: banyan.Publisher("feed")):
        with pytest.raises(banyan.InvalidArgumentError, match=named):
            start()
    bench = subprocess.run(
        ["banyan", "worker", "bench"], capture_output=True, text=True, timeout=60
    )
    assert bench.returncode == 2 and named in bench.stderr


@pytest.mark.parametrize(
    "variables",
    [{"BANYAN_RANK": ""}, {"LOCAL_RANK": "0"}, {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0"}],
)
def test_a_process_that_is_rightly_alone_is_a_job_of_one(spawn, variables):
    assert output_of(spawn(sys.executable, "-c", MEAN_OF_RANKS, **variables)) == "0 1 0.0\n"


@pytest.mark.parametrize("outer", [{}, {"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}])
def test_a_process_group_gives_the_ranks_and_the_timeout(tmp_path, outer):
    def body(rank):
        for name in ("RANK", "WORLD_SIZE", "BANYAN_TIMEOUT"):
            del os.environ[name]
        os.environ.update(outer)
        distributed.init_process_group(
            "gloo", f"file://{tmp_path}/store", timedelta(hours=2), world_size=2, rank=rank
        )
        with banyan.join() as worker, banyan.join(timeout=30) as hasty:
            timeouts = [each._cluster.settings.timeout for each in (worker, hasty)]
            return worker.rank, worker.workers, timeouts

    assert run_ranks(body, "aa") == [(rank, 2, [7200, 30]) for rank in range(2)]


def test_a_rank_that_never_comes_is_named(spawn, monkeypatch):
    monkeypatch.setenv("BANYAN_TIMEOUT", "3")
    assert "ranks [1, 2, 3] did not come" in errors_of(start_ranks(spawn, 1, slurm))[0]


def test_the_topology_is_honoured_and_its_faults_reach_every_rank(spawn, tmp_path, monkeypatch):
    file = tmp_path / "topology.yaml"
    monkeypatch.setenv("BANYAN_TOPOLOGY", str(file))
    text = "switches: [s]\nhosts: ['host[0-1]']\nlinks: [{between: ['host[0-1]', s], rate: 1Gbps}]"
    file.write_text(text.replace("1Gbps", "1"))
    assert all("topology.yaml:3" in error for error in errors_of(start_ranks(spawn, 4, slurm)))
    file.write_text(text)
    assert output_of(start_ranks(spawn, 4, slurm)[3]) == "3 4 1.5\n"
    file.write_text(text.replace("host", "other").replace("others:", "hosts:"))
    assert "'host0'" in errors_of([spawn(*NUMPY_EXAMPLE, BANYAN_NODE="host0")])[0]


RESTARTED = """
import json, os, sys, torch, banyan.torch
os.environ["BANYAN_NODE"] = "host" + os.environ["RANK"]
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
sgd = torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)
optimizer = banyan.torch.DistributedOptimizer(sgd, model, resume=True)
first = optimizer.steps
while optimizer.steps < 9:
    model(torch.tensor([1.0 + 2 * optimizer.rank])).backward()
    optimizer.step()
    if optimizer.rank == attempt and optimizer.steps == 3 * attempt + 3:
        optimizer.synchronize()
        sys.exit(1) if attempt == 0 else os._exit(1)
if optimizer.rank == 0:
    print(json.dumps([attempt, first, model.weight.item()]))
"""


def test_restarted_workers_go_on_from_the_shards_state(spawn, tmp_path):
    script = tmp_path / "restarted.py"
    script.write_text(RESTARTED)
    out = output_of(spawn(*torchrun("--nproc-per-node=2", "--max-restarts=2", script)))
    weight = momentum = 0
    for _ in range(9):
        momentum = momentum / 2 + 2
        weight -= momentum
    assert json.loads(out) == [2, 6, weight]
