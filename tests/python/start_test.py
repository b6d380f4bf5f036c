"""What a job that cannot start says of the cause."""

import sys

import numpy
import pytest

import banyan
from banyan._host import own_address
from support import free_port, run_ranks

JOIN = (sys.executable, "-c", "import banyan; banyan.join().close()")
PRIVATELY = ("unshare", "--user", "--map-root-user")


def last_words(process):
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 1
    return errors


def test_a_missing_rank_is_noticed_and_the_store_keeps_to_the_timeout(spawn):
    store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    errors = last_words(spawn(*JOIN, BANYAN_TIMEOUT="7", RANK="0", WORLD_SIZE="2", **store))
    assert "rank 0 has waited 5s for all 2 ranks to reach PyTorch's store" in errors
    assert "TimedOutError: rank 0 gave up waiting" in errors


def test_a_home_that_cannot_be_written_names_the_variable(spawn):
    step = {"SLURM_JOB_ID": "4", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"}
    rank = spawn(*JOIN, HOME="/dev/null", BANYAN_RENDEZVOUS_DIR="", **step)
    assert "set BANYAN_RENDEZVOUS_DIR" in last_words(rank)


def test_no_temporary_folder_names_the_variable(spawn):
    program = "import tempfile; tempfile._candidate_tempdir_list = lambda: ['/proc']; " + JOIN[2]
    assert "BanyanError: set TMPDIR" in last_words(spawn(sys.executable, "-c", program))


def test_another_namespaces_proc_is_named(spawn):
    assert "pid namespace" in last_words(spawn(*PRIVATELY, "--pid", "--fork", *JOIN))


def test_a_master_address_may_be_ipv6(spawn):
    program = "from banyan._host import own_address; print(own_address(), own_address('fd00::2'))"
    script = 'ip link set lo up && ip address add fd00::1/64 dev lo nodad && exec "$@"'
    command = (*PRIVATELY, "--net", "sh", "-c", script, "sh", sys.executable, "-c", program)
    assert spawn(*command, MASTER_ADDR="fd00::1").communicate(timeout=60)[0] == "[fd00::1] \n"
    assert own_address("::1") == ""


def test_ranks_that_disagree_are_each_named_with_their_own_call():
    def body(rank):
        values = numpy.zeros(10, "f")
        with pytest.raises(banyan.BanyanError) as caught, banyan.join() as worker:
            worker.declare({"x": values})
            worker.all_reduce("x", values) if rank else worker.broadcast("x", values, 0)
            worker.end_round().wait()
        return str(caught.value)

    for message in run_ranks(body, "aa"):
        assert "rank 0 broadcasts" in message and "rank 1 all-reduces" in message
