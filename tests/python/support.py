"""Real ranks and daemons for the tests."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
import traceback
from multiprocessing.connection import wait
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE_S = 120


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(*arguments):
    return "torchrun", "--master-addr=127.0.0.1", f"--master-port={free_port()}", *arguments


def output_of(process, patience_s=PATIENCE_S):
    out, err = process.communicate(timeout=patience_s)
    assert process.returncode == 0, err
    return out


def processes_with(text):
    """Those that have this in their environment."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if text.encode() in (entry / "environ").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def run_ranks(body, hosts):
    """Runs body(rank) in a process for each letter of `hosts`, with a launcher's variables.

    They are forked, since importing PyTorch takes longer than most tests. Returns their results.
    """
    port = free_port()

    def main(rank, pipe):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(len(hosts)), BANYAN_NODE=hosts[rank])
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        if (torch := sys.modules.get("torch")) is not None:
            # PyTorch makes its thread pool anew after a fork, and aborts if two threads do at once.
            torch.set_num_threads(torch.get_num_threads())
        try:
            pipe.send((None, body(rank)))
        except BaseException:
            pipe.send((f"rank {rank}: {traceback.format_exc()}", None))
        pipe.recv()  # Rank 0 has the store, and each host's first its daemons.

    context = multiprocessing.get_context("fork")
    children = {}
    results = {}
    try:
        for rank in range(len(hosts)):
            ours, theirs = context.Pipe()
            children[ours] = context.Process(target=main, args=(rank, theirs))
            children[ours].start()
            theirs.close()
        while pending := [pipe for pipe in children if pipe not in results]:
            ready = wait(pending, PATIENCE_S)
            assert ready, "the ranks hang"
            for pipe in ready:
                error, results[pipe] = pipe.recv()
                assert error is None, error
        return [results[pipe] for pipe in children]
    finally:
        for child in children.values():
            child.kill()
            child.join()


class Daemons:
    def __init__(self, spawn, folder, *flags):
        self._spawn = spawn
        file = folder / "address"
        own = ["--listen=127.0.0.1:0", f"--address-file={file}", "--quiet"]
        self.scheduler = spawn("banyan", "scheduler", *own, *flags)
        self.address = eventually(lambda: file.exists() and file.read_text().strip())

    def start_server(self, *flags):
        return self._spawn("banyan", "server", "--quiet", *flags)

    def status(self):
        return json.loads(subprocess.check_output(["banyan", "status", "--json"]))
