"""How long a round takes to end after a fault in its midst."""

import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lab.benchmark.bench import Bench, RunningLab
from lab.benchmark.fabric import PAYLOAD, REFERENCE
from lab.benchmark.processes import BenchmarkError, Process, by_subcommand, run
from lab.benchmark.report import Case, figure, table
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import Round, finished_rounds

FABRIC = replace(REFERENCE, spare_hosts=2)
TARGET_S = 3


class Job:
    """A Job steps until `stack` closes. It can go on without its last worker."""

    def __init__(self, bench: Bench, lab: RunningLab, stack: ExitStack, *server_flags: str) -> None:
        self.bench, self.lab, self.stack = bench, lab, stack
        self.shard = self.start_server("ps0", *server_flags)
        hosts = FABRIC.in_rack_order()
        counts = [f"--workers={len(hosts)}", f"--min-workers={len(hosts) - 1}"]
        worker = bench.worker("step", PAYLOAD, 10_000, *counts)
        *self.workers, self.spare = (
            stack.enter_context(Process(lab.on(host, [*worker, f"--rank={rank}"])))
            for rank, host in enumerate(hosts)
        )

    def start_server(self, host: str, *flags: str) -> Process:
        return self.stack.enter_context(
            Process(self.lab.on(host, [self.bench.banyan, "server", *flags]))
        )

    def rounds(self, after_s: float = 0) -> list[Round]:
        """Returns the rounds that end after `after_s`, once there is one."""

        def so_far() -> list[Round]:
            output = "".join(worker.output() for worker in self.workers)
            return [
                each for each in finished_rounds(output, len(self.workers)) if each.end_s > after_s
            ]

        self.workers[0].wait_until(lambda: bool(so_far()), period_s=0.01)
        return so_far()

    def relay(self, node: str) -> int:
        relays = by_subcommand(self.lab.pid)["relay"]
        return next(
            pid for pid in relays if f"={node}\0" in Path(f"/proc/{pid}/cmdline").read_text()
        )


Fault = Callable[[], object]


def signalling(pid: int, number: int) -> Fault:
    return lambda: os.kill(pid, number)


def cutting(job: Job) -> Fault:
    """Returns a fault that takes a link down. No route changes, and nobody is told."""
    (first, *_) = job.lab.status()["jobs"][0]["trees"]
    spine = next(relay for relay in first["relays"] if relay.startswith("spine"))
    script = "ip link set $(ip -br link | grep -om1 '^link[0-9]*') down"
    return lambda: run(job.lab.on(spine, ["sh", "-c", script]))


def killing_shard(job: Job) -> Fault:
    job.start_server("ps1", "--standby")
    job.workers[0].wait_until(lambda: bool(job.lab.status()["jobs"][0]["standbys"]))
    job.rounds(time.time())
    return signalling(by_subcommand(job.shard.pid)["server"][0], signal.SIGKILL)


FAULTS: dict[str, tuple[Callable[[Job], Fault], float | None]] = {
    "A relay dies": (lambda job: signalling(job.relay("leaf1"), signal.SIGKILL), TARGET_S),
    "A relay freezes": (lambda job: signalling(job.relay("leaf1"), signal.SIGSTOP), TARGET_S),
    "A link is cut": (cutting, TARGET_S),
    "The scheduler dies": (
        lambda job: signalling(by_subcommand(job.lab.pid)["scheduler"][0], signal.SIGKILL),
        None,
    ),
    "A worker dies": (
        lambda job: signalling(by_subcommand(job.spare.pid)["worker"][0], signal.SIGKILL),
        None,
    ),
    "A worker freezes": (
        lambda job: signalling(by_subcommand(job.spare.pid)["worker"][0], signal.SIGSTOP),
        None,
    ),
    "A shard dies, and its standby takes over": (killing_shard, None),
}


def measure(bench: Bench) -> Samples:
    samples: Samples = {}
    for name, (prepare, _) in FAULTS.items():
        with bench.lab(FABRIC) as lab, ExitStack() as stack:
            job = Job(bench, lab, stack)
            samples.setdefault("plain", []).append(job.rounds()[0].seconds)
            fault = prepare(job)
            usual = job.rounds(time.time())[-1]
            # A round is reported as the next one is being prepared.
            time.sleep(usual.seconds / 2)
            struck_s = time.time()
            fault()
            hit = job.rounds(struck_s)[0]
            if hit.start_s > struck_s:
                raise BenchmarkError(f"{name}: the fault fell between rounds")
            samples[name] = [hit.end_s - struck_s]
            if prepare is killing_shard:
                samples["standby"] = [usual.seconds]
    with bench.lab(FABRIC) as lab, tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        job = Job(bench, lab, stack, f"--checkpoint-dir={folder}", "--checkpoint-rounds=1")
        job.workers[0].wait_until(lambda: len(job.rounds()) >= 3)
        samples["checkpoints"] = [each.seconds for each in job.rounds()]
    return samples


def tables(figures: Figures) -> str:
    rounds = {
        "plain": "A round with no fault",
        "checkpoints": "The same, with a checkpoint after every round",
        "standby": "The same, with a standby",
    }
    return table(
        [figure(what, figures[key], " s") for key, what in rounds.items()]
        + [
            figure(name, figures[name], " s", at_most=target)
            for name, (_, target) in FAULTS.items()
        ]
    )


CASE = Case(
    "Recovery",
    "The reference fabric, stepping 16 MiB at default settings but for `--min-workers 7`. Each "
    "fault falls in mid-round, and its time runs from then to that round's end at the last worker.",
    measure,
    tables,
)
