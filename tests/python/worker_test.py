import ctypes
import gc
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import banyan
from support import eventually, free_port, output_of, run_ranks


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_every_call_works_in_the_callers_own_memory():
    def body(rank):
        values = np.full((3, 2), rank + 1, np.float32)
        half = torch.full((2000,), float(rank), dtype=torch.bfloat16)
        foreign = np.full(5, 10 * rank, np.float16)
        with banyan.join() as worker:
            tensors = {"w": values, "h": banyan.Tensor(half, initial=False)}
            worker.declare(tensors | {"f": banyan.Tensor(foreign, initial=False)}, banyan.Sgd(9))
            assert (values == 1).all()
            worker.set_learning_rate(0.5)
            worker.pull("w", values)
            worker.push("w", np.full((3, 2), 4 * rank, np.float32))  # Nobody else keeps it.
            gc.collect()
            worker.all_reduce("h", half)
            worker.broadcast("f", OnlyDlpack(foreign), root=1)
            worker.end_round().wait()
            assert (values == 0).all() and (half == 0.5).all() and (foreign == 10).all()
            if rank == 1:
                worker.store("w", values + 7)
            worker.pull("w", values)
            worker.end_round().wait()
            worker.barrier().wait()
            assert (values == 7).all()
            return worker.rank, worker.workers, worker.round, worker.attendance

    assert run_ranks(body, "ab") == [(rank, 2, 2, ([0, 1], [])) for rank in range(2)]


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_arrays_that_are_not_contiguous_work(convert):
    def body(rank):
        base = np.arange(24, dtype=np.float32).reshape(4, 6) * (1 + 2 * rank)
        view = convert(base)[:, ::2].T
        with banyan.join() as worker:
            worker.declare({"t": banyan.Tensor(view, initial=False)})
            worker.all_reduce("t", view).wait()
            expected = np.arange(24).reshape(4, 6) * np.tile([2, 1 + 2 * rank], 3)
            assert (base == expected).all()
            worker.end_round().wait()

    run_ranks(body, "aa")


def test_bad_arrays_are_refused_by_name_and_the_job_goes_on():
    def body(rank):
        good = np.ones((2, 3), np.float32)
        locked = good.copy()
        locked.flags.writeable = False
        with banyan.join() as worker:
            for bad, why in ((np.ones(2), "float64"), ([1.0], "no array"), (None, "no array")):
                with pytest.raises(ValueError, match=f"tensor 'odd'.*{why}"):
                    worker.declare({"w": good, "odd": bad})
            worker.declare({"w": good}, banyan.Sgd(1))
            for bad, why in (
                (good.reshape(3, 2), r"\[2, 3\].*\[3, 2\]"),
                (good.astype(np.float16), "float32.*float16"),
                (good.astype(">f4"), "no array"),
                (locked, "read-only"),
            ):
                with pytest.raises(banyan.InvalidArgumentError, match=f"tensor 'w'.*{why}"):
                    worker.pull("w", bad)
            with pytest.raises(banyan.InvalidArgumentError, match=r"'v'.*not declared"):
                worker.push("v", good)
            worker.push("w", locked)
            with pytest.raises(banyan.InvalidArgumentError, match=r"'w'.*already"):
                worker.push("w", locked)
            worker.pull("w", good)
            worker.end_round().wait()
            assert (good == 0).all()

    run_ranks(body, "a")


def test_bad_options_are_refused():
    with pytest.raises(TypeError, match="compresion"):
        banyan.join(compresion="bf16")
    with pytest.raises(ValueError, match="zip"):
        banyan.join(rank=0, workers=1, compression="zip")


def test_a_wait_lets_other_threads_run(daemons):
    daemons.start_server()

    def body(_):
        means = [np.full(4, 2 * rank, np.float32) for rank in range(2)]

        def work(rank):
            with banyan.join(rank=rank, workers=2) as worker:
                worker.declare({"t": banyan.Tensor(means[rank], initial=False)})
                worker.all_reduce("t", means[rank]).wait()
                worker.end_round().wait()

        threads = [threading.Thread(target=work, args=(rank,)) for rank in range(2)]
        for each in threads:
            each.start()
        for each in threads:
            each.join()
        return np.array(means).tolist()

    assert run_ranks(body, "a") == [[[1] * 4] * 2]


WAITS = """
import signal, sys, time, numpy, banyan
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts ignoring it.
rank, stuck_in = int(sys.argv[1]), sys.argv[2]
def before(step):
    if step == stuck_in:
        print(step, flush=True)
        time.sleep(1000 * rank)
before("join")
worker = banyan.join(rank=rank, workers=2, timeout=1000)
before("declare")
worker.declare({"t": numpy.zeros(4, "f")})
before("round")
worker.all_reduce("t", numpy.zeros(4, "f"))
ended = worker.end_round()
ended.wait()
before("close")
worker.end_round()
worker.close()
"""


@pytest.mark.parametrize("step", ["connect", "join", "declare", "round", "close"])
def test_ctrl_c_ends_every_wait(daemons, spawn, step):
    daemons.start_server()
    variables = {"BANYAN_SCHEDULER": f"127.0.0.1:{free_port()}"} if step == "connect" else {}
    step = "join" if step == "connect" else step
    spawn(sys.executable, "-c", WAITS, 1, step, **variables)
    waiter = spawn(sys.executable, "-c", WAITS, 0, step, **variables)
    assert waiter.stdout.readline() == f"{step}\n"
    with open(f"/proc/{waiter.pid}/wchan") as where:  # noqa: PTH123
        eventually(lambda: b"futex" in os.pread(where.fileno(), 99, 0))
    waiter.send_signal(signal.SIGINT)
    assert waiter.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")


BESIDE_PYTORCH = """
import {}, {}
import os, sys
from torch import distributed
distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
values = torch.ones(3)
worker = banyan.join()
worker.declare({{"t": values}}, banyan.Sgd(1))
if os.fork() == 0:
    sys.exit()
assert os.wait()[1] == 0
worker.pull("t", values)
worker.push("t", torch.full((3,), 3.0))
worker.end_round().wait()
distributed.all_reduce(values)
for fails in (lambda: values.view(7), lambda: worker.set_learning_rate(-1)):
    try:
        fails()
    except RuntimeError:
        print(values.tolist())
"""


@pytest.mark.parametrize("order", [("torch", "banyan"), ("banyan", "torch")])
def test_it_works_beside_pytorch_in_either_order_and_through_a_fork(spawn, order):
    process = spawn(sys.executable, "-c", BESIDE_PYTORCH.format(*order))
    assert output_of(process).count("[-2.0, -2.0, -2.0]") == 2


@pytest.mark.parametrize(
    "symbol", ["grpc_init", "SSL_CTX_new", "_ZN6google8protobuf23ShutdownProtobufLibraryEv"]
)
def test_no_other_copy_of_a_bundled_library_can_take_its_place(symbol):
    library = ctypes.CDLL(Path(banyan.__file__).parent / "_installed/lib/libbanyan.so.1")
    assert hasattr(library, f"banyan.{symbol}")
    assert not hasattr(library, symbol)
