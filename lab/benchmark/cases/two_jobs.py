"""Two jobs that share the spine links, and one of them while the other is frozen."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import mean

from lab.benchmark.bench import Bench, RunningLab
from lab.benchmark.fabric import PAYLOAD, PAYLOAD_FRACTION, THIN_SPINES
from lab.benchmark.processes import PATIENCE_S, BenchmarkError, Process, by_subcommand
from lab.benchmark.report import Case, duration, figure, table, verdict
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import Round, finished_rounds

FABRIC = replace(THIN_SPINES, spare_hosts=2)
# Each job has a worker in every rack, and so needs one copy on every leaf's links to the spines.
BOTTLENECK_BPS = FABRIC.spines * FABRIC.spine_bps
JOBS = ("a", "b")
ROUNDS = 4


@dataclass(frozen=True)
class Grants:
    """Grants has the rate that each job held at one moment."""

    time_s: float
    bps: dict[str, float]


class Job:
    """Runs rounds until `stack` closes."""

    def __init__(self, bench: Bench, lab: RunningLab, stack: ExitStack, index: int) -> None:
        hosts = FABRIC.in_rack_order()[index :: len(JOBS)]
        name = f"--job={JOBS[index]}"
        stack.enter_context(Process(lab.on(f"ps{index}", [bench.banyan, "server", name])))
        worker = bench.worker("allreduce", PAYLOAD, 10_000, name, f"--workers={len(hosts)}")
        self.workers = [
            stack.enter_context(Process(lab.on(host, [*worker, f"--rank={rank}"])))
            for rank, host in enumerate(hosts)
        ]

    def rounds(self, after_s: float = 0) -> list[Round]:
        if any(worker.ended() for worker in self.workers):
            raise BenchmarkError("a worker ended early")
        output = "".join(worker.output() for worker in self.workers)
        return [
            each for each in finished_rounds(output, len(self.workers)) if each.start_s > after_s
        ]


def use_of_grant(job: str, rounds: Sequence[Round], history: Sequence[Grants]) -> list[float]:
    """Returns each round's line rate as a part of the job's mean grant during it."""
    parts = []
    for each in rounds:
        during = [grants for grants in history if each.start_s <= grants.time_s <= each.end_s]
        if held := [bps for grants in during if (bps := grants.bps.get(job))]:
            parts.append(8 * PAYLOAD / PAYLOAD_FRACTION / each.seconds / mean(held))
    if not parts:
        raise BenchmarkError(f"job {job} was never seen to hold a grant")
    return parts


def measure(bench: Bench) -> Samples:
    history: list[Grants] = []
    # The frozen worker must stay in its job, with its grant, and not be taken for dead.
    with bench.lab(FABRIC, BANYAN_PEER_TIMEOUT=str(PATIENCE_S)) as lab, ExitStack() as stack:
        first, second = (Job(bench, lab, stack, index) for index in range(len(JOBS)))

        def sample() -> bool:
            granted = {job["name"]: job["granted_bps"] for job in lab.status()["jobs"]}
            history.append(Grants(time.time(), granted))
            enough = min(len(first.rounds()), len(second.rounds())) >= ROUNDS
            return enough and bool(granted.get("b"))

        first.workers[0].wait_until(sample, period_s=0.25)
        shared = dict(zip(JOBS, (first.rounds(), second.rounds()), strict=True))

        (victim,) = by_subcommand(second.workers[-1].pid)["worker"]
        os.kill(victim, signal.SIGSTOP)
        frozen_s = time.time()
        first.workers[0].wait_until(lambda: len(first.rounds(frozen_s)) >= ROUNDS, period_s=0.25)
        samples = {"a beside frozen": [each.seconds for each in first.rounds(frozen_s)]}

    since_s = max(rounds[0].start_s for rounds in shared.values())
    samples["granted"] = [sum(each.bps.values()) for each in history if each.time_s >= since_s]
    for job, rounds in shared.items():
        samples[job] = [each.seconds for each in rounds]
        samples[f"{job} use"] = use_of_grant(job, rounds, history)
    return samples


def tables(figures: Figures) -> str:
    granted = 100 * figures["granted"] / BOTTLENECK_BPS
    rows = [figure("Both grants, of the bottleneck", granted, "%", at_least=90, digits=1)]
    for job in JOBS:
        use = figures[f"{job} use"]
        rows += [
            duration(f"Job {job}'s round", figures[job]),
            (
                f"Job {job}'s rate, of its grant",
                f"{use:.1%}",
                "90% to 110%",
                verdict(0.9 <= use <= 1.1),
            ),
        ]
    frozen = figures["a beside frozen"]
    rows += [
        duration("Job a's round while a worker of b is frozen", frozen),
        figure("The same, against its round before", frozen / figures["a"], " ×", at_most=1.05),
    ]
    return table(rows)


CASE = Case(
    "Two jobs",
    "The reference fabric with spine links at half rate. Each job has a shard, has a worker in "
    "every rack, and all-reduces 16 MiB, so they share each leaf's 200 Mbit/s to the spines.",
    measure,
    tables,
)
