"""Ten minutes of a fault every few seconds, with every value checked."""

import json
import os
import random
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from lab.benchmark.bench import Bench
from lab.benchmark.fabric import MIB, Fabric
from lab.benchmark.processes import (
    BenchmarkError,
    Process,
    log,
    open_descriptors,
    resident_memory,
    run,
)
from lab.benchmark.report import Case, figure, table
from lab.benchmark.results import Figures, Samples

MINUTE_S = 60
FABRIC = Fabric(leaves=2, spare_hosts=2).unshaped()
RELAYS = ("spine0", "spine1", "leaf0", "leaf1")
SERVERS = ("server 0", "server 1", "server 2", "server 3")
WORKERS = ("worker 0", "worker 1", "worker 2", "worker 3")
# From the third minute on these processes never die, so that a leak in them adds up.
WATCHED = {"scheduler": "Scheduler", "leaf0": "Relay", "server 0": "Shard", "worker 0": "Worker"}


class Cluster:
    def __init__(self, bench: Bench, scratch: Path, stack: ExitStack) -> None:
        self.bench, self.scratch = bench, scratch
        self.rng = random.Random(1)
        self.running: dict[str, Process] = {}
        self.rounds: set[int] = set()
        self.attempt = 0
        self.address = "127.0.0.1:0"
        stack.callback(self.end_all)
        (scratch / "topology").write_text(
            run([bench.banyan, "topology", "spine-leaf", *FABRIC.flags()])
        )
        self.start("scheduler")
        file = scratch / "address"
        self.running["scheduler"].wait_until(lambda: file.exists() and bool(file.read_text()))
        self.address = file.read_text().strip()
        for name in (*RELAYS, *SERVERS, *WORKERS):
            self.start(name)
            time.sleep(0.1)

    def arguments(self, name: str) -> list[str]:
        index = int(name[-1]) if name != "scheduler" else 0
        if name in RELAYS:
            return ["relay", f"--node={name}"]
        if name in SERVERS:
            folder = self.scratch / "checkpoints"
            return [
                "server",
                f"--node=ps{index % 2}",
                f"--checkpoint-dir={folder}",
                "--checkpoint-seconds=2",
            ]
        if name in WORKERS:
            job = ["--workers=4", "--min-workers=3", "--shards=2", f"--attempt={self.attempt}"]
            place = [f"--rank={index}", f"--node=gpu{(index + self.attempt) % 4}"]
            return [*map(str, self.bench.worker("step", 2 * MIB, 10**8, *job, *place)[1:])]
        files = [f"--topology={self.scratch}/topology", f"--address-file={self.scratch}/address"]
        return ["scheduler", f"--listen={self.address}", "--peer-timeout=3", *files]

    def start(self, name: str) -> None:
        variables = {
            "BANYAN_SCHEDULER": self.address,
            "BANYAN_TOKEN": self.scratch.name,
            "BANYAN_TIMEOUT": "60",
        }
        self.running[name] = Process([self.bench.banyan, *self.arguments(name)], variables)

    def end(self, name: str) -> None:
        with self.running.pop(name) as process:
            for line in process.output().splitlines():
                report = json.loads(line)
                if not report["verified"]:
                    raise BenchmarkError(f"{name} got a wrong result: {line}")
                self.rounds.add(report["round"])

    def end_all(self) -> None:
        with ExitStack() as stack:
            for name in self.running:
                stack.callback(self.end, name)

    def restart(self, *names: str) -> None:
        for name in names:
            self.end(name)
        time.sleep(self.rng.uniform(0, 1))
        for name in names:
            self.start(name)

    def freeze(self, name: str) -> None:
        os.kill(self.running[name].pid, signal.SIGSTOP)
        time.sleep(self.rng.uniform(0.2, 4))
        os.kill(self.running[name].pid, signal.SIGCONT)

    def new_attempt(self) -> None:
        self.attempt += 1
        self.restart(*WORKERS)

    def strike(self, early: bool) -> None:
        mortal = [name for name in self.running if name not in WATCHED]
        faults: list[Callable[[], None]] = [
            lambda: self.restart(self.rng.choice(mortal)),
            lambda: self.restart(self.rng.choice(mortal)),
            lambda: self.freeze(self.rng.choice([*mortal, "scheduler"])),
            # These servers include a shard and its standby, so the job goes back to a checkpoint.
            lambda: self.restart(*SERVERS[1:]),
        ]
        if early:
            faults += [self.new_attempt, lambda: self.restart("scheduler")]
        self.rng.choice(faults)()

    def await_rounds(self) -> None:
        """Waits for every worker to report more rounds, and raises if any process has ended."""
        for name in WORKERS:
            worker = self.running[name]
            wanted = len(worker.output()) + 1000

            def has_gone_on(worker: Process = worker, wanted: int = wanted) -> bool:
                if any(process.ended() for process in self.running.values()):
                    raise BenchmarkError("a process has ended")
                return len(worker.output()) > wanted

            worker.wait_until(has_gone_on, period_s=0.2)


def measure(bench: Bench) -> Samples:
    history: dict[str, list[tuple[float, int]]] = {}
    faults = 0
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        cluster = Cluster(bench, Path(scratch), stack)
        cluster.await_rounds()
        began = time.monotonic()
        while (minute := (time.monotonic() - began) / MINUTE_S) < 10:
            cluster.strike(early=minute < 2)
            faults += 1
            cluster.await_rounds()
            time.sleep(1)
            for name in WATCHED:
                pid = cluster.running[name].pid
                history.setdefault(f"{name} memory", []).append((minute, resident_memory(pid)))
                history.setdefault(f"{name} descriptors", []).append(
                    (minute, open_descriptors(pid))
                )
            if faults % 20 == 0:
                log(f"==> {faults} faults in {minute:.1f} minutes")
    samples: Samples = {"faults": [faults], "rounds": [len(cluster.rounds)]}
    for key, points in history.items():
        samples[f"{key} early"] = [median(value for minute, value in points if 3 <= minute < 5)]
        samples[f"{key} late"] = [median(value for minute, value in points if minute >= 8)]
    return samples


def tables(figures: Figures) -> str:
    counts = table(
        [
            figure("Faults", figures["faults"], "", digits=0),
            figure("Rounds, with no wrong element", figures["rounds"], "", digits=0),
        ]
    )
    rows = [
        (
            label,
            *(f"{figures[f'{name} memory {when}'] / MIB:.1f} MiB" for when in ("early", "late")),
            *(f"{figures[f'{name} descriptors {when}']:.0f}" for when in ("early", "late")),
        )
        for name, label in WATCHED.items()
    ]
    header = (
        "Process",
        "Resident, minutes 4 and 5",
        "9 and 10",
        "Descriptors, minutes 4 and 5",
        "9 and 10",
    )
    return f"{counts}\n\n{table(rows, header)}"


CASE = Case(
    "Soak",
    "Four workers step 2 MiB over loopback for ten minutes, with two shards, two standbys, four "
    "relays, a checkpoint every 2 s and `--peer-timeout 3`. Every few seconds a process is frozen, "
    "or killed and restarted, or three servers are killed at once. The scheduler's death and new "
    "attempts come only in the first two minutes, so that one process of each kind lives on. "
    "Memory and descriptors are medians.",
    measure,
    tables,
    once=True,
)
