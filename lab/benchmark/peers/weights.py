"""One rank of a job in which rank 0 sends a model to all others, by Banyan or by a peer.

Its arguments are the number of tensors, their rows of 2 KiB, the rounds, and the ways to send.
"""

import fcntl
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import distributed

import banyan
from lab.benchmark.processes import by_subcommand, cpu_seconds_by_thread

COLUMNS = 1024
SLICES = 4
WARM_UPS = 3
SIOCGIFADDR = 0x8915


def cpu_seconds() -> float:
    """Counts this process, and the daemon that receives for it."""
    daemons = by_subcommand(os.getpid()).get("worker", [])
    own = sum(sum(cpu_seconds_by_thread(pid).values()) for pid in daemons)
    return own + time.process_time()


def link_bytes() -> list[int]:
    """Returns the bytes that the host has received, and those that it has sent."""
    lines = [line.split() for line in Path("/proc/self/net/dev").read_text().splitlines()[2:]]
    return [sum(int(each[field]) for each in lines if each[0] != "lo:") for field in (1, 9)]


class Job:
    def __init__(self, tensors: int, rows: int, rounds: int) -> None:
        self.rank = distributed.get_rank()
        self.rounds = rounds
        self.flat = torch.zeros(tensors * rows * COLUMNS, dtype=torch.int16)
        self.expected = torch.Generator().manual_seed(0)
        self.flat.random_(generator=self.expected)
        parts = self.flat.view(torch.bfloat16).view(tensors, rows, COLUMNS)
        self.model = {f"layers.{index}.weight": each for index, each in enumerate(parts)}

    def change(self, share: float) -> None:
        """All ranks make the same changes, so that each can check what it gets."""
        if share == 1:
            self.flat += 1
        else:
            count = int(share * len(self.flat))
            self.flat[torch.randint(len(self.flat), (count,), generator=self.expected)] ^= 1

    def time(self, name: str, send: Callable[[], object], share: float, warm_ups: int) -> None:
        for index in range(-warm_ups, self.rounds):
            self.change(share)
            before = cpu_seconds(), link_bytes()
            distributed.barrier()
            began = time.perf_counter()
            send()
            own = time.perf_counter() - began
            distributed.barrier()
            seconds = time.perf_counter() - began
            link = max(now - then for now, then in zip(link_bytes(), before[1], strict=True))
            time.sleep(0.02)  # The daemon ends its turn.
            figures = {"s": seconds, "own s": own, "cpu s": cpu_seconds() - before[0], "link": link}
            if index >= 0:
                print(
                    json.dumps({"way": name, "rank": self.rank} | figures) + "\n",
                    end="",
                    flush=True,
                )
            distributed.barrier()

    def by_banyan(
        self, name: str, shares: list[float], warm_ups: int, sliced: bool = False
    ) -> None:
        if self.rank == 0:
            with banyan.Publisher(name, rank=0, workers=1) as publisher:
                distributed.barrier()
                for share in shares:
                    self.time(
                        f"{name} {share}", partial(publisher.publish, self.model), share, warm_ups
                    )
            return
        width = COLUMNS // SLICES
        own = (slice(None), slice(self.rank % SLICES * width, (self.rank % SLICES + 1) * width))
        with banyan.Subscriber(name, select=(lambda *_: own) if sliced else None) as subscriber:
            versions: dict[str, banyan.Version] = {}
            distributed.barrier()
            for share in shares:
                self.time(
                    f"{name} {share}",
                    lambda: versions.update(last=subscriber.receive()),
                    share,
                    warm_ups,
                )
                got = {key: each.view(torch.int16) for key, each in versions["last"].tensors()}
                for key, each in self.model.items():
                    assert torch.equal(got.pop(key), each[own if sliced else ()].view(torch.int16))
                del got

    def by_mooncake(self, warm_ups: int) -> None:
        from mooncake.engine import TransferEngine

        with socket.socket() as probe:
            card = os.environ["GLOO_SOCKET_IFNAME"].encode().ljust(40, b"\0")
            address = socket.inet_ntoa(fcntl.ioctl(probe, SIOCGIFADDR, card)[20:24])
        os.environ |= {"MC_FORCE_TCP": "1", "MC_TCP_BIND_ADDRESS": address}
        engine = TransferEngine()
        assert engine.initialize(address, "P2PHANDSHAKE", "tcp", "") == 0
        buffer = self.flat if self.rank == 0 else torch.zeros_like(self.flat)
        assert engine.register_memory(buffer.data_ptr(), buffer.nbytes) == 0
        own = (f"{address}:{engine.get_rpc_port()}", buffer.data_ptr())
        places = [own] * distributed.get_world_size()
        distributed.all_gather_object(places, own)

        def send() -> None:
            for host, target in places[1:] if self.rank == 0 else []:
                assert (
                    engine.transfer_sync_write(host, buffer.data_ptr(), target, buffer.nbytes) == 0
                )

        self.time("mooncake", send, 1, warm_ups)
        assert torch.equal(buffer, self.flat)


def main() -> None:
    distributed.init_process_group("gloo")
    job = Job(*map(int, sys.argv[1:4]))
    spare = torch.zeros_like(job.flat)
    ways: dict[str, Callable[[], None]] = {
        "changes": lambda: job.by_banyan("banyan", [1, 0.01, 0], WARM_UPS),
        "whole": lambda: job.by_banyan("banyan", [1], 2),
        "slices": lambda: job.by_banyan("slices", [1], 1, sliced=True),
        "mooncake": lambda: job.by_mooncake(1),
        "gloo": lambda: job.time(
            "gloo", lambda: distributed.broadcast(job.flat.view(torch.uint8), 0), 1, 1
        ),
        "copy": lambda: job.time("copy", lambda: job.rank or spare.copy_(job.flat), 1, 1),
    }
    for way in sys.argv[4:]:
        ways[way]()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
