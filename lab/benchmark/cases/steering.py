"""Links that deliver less than the topology file says, while nobody tells the scheduler."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import mean

from lab.benchmark.bench import Bench, RunningLab
from lab.benchmark.fabric import KIB, MIB, PAYLOAD, REFERENCE, THIN_SPINES, Fabric
from lab.benchmark.processes import Process, run
from lab.benchmark.report import Case, figure, table, timing
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import Round, finished_rounds, round_times

RELAYS = replace(THIN_SPINES, spines=3)
PLAIN = replace(RELAYS, relays="none")
SLOW_ROUND = 1.25
ROUNDS_TO_SETTLE = 5
SETTLED_ROUNDS = 10
CALM_ROUNDS = 1000
CALM_SIZE = 512 * KIB
SPINNER = "import random, time\nwhile True:\n" + (
    "  end = time.time() + random.random() / 5\n"
    "  while time.time() < end: pass\n"
    "  time.sleep(random.random() / 5)"
)


class Job:
    """Runs rounds until `stack` closes."""

    def __init__(
        self, bench: Bench, lab: RunningLab, stack: ExitStack, op: str, shard_hosts: list[str]
    ) -> None:
        self.lab = lab
        for host in shard_hosts:
            stack.enter_context(Process(lab.on(host, [bench.banyan, "server"])))
        hosts = RELAYS.scattered()
        worker = bench.worker(
            op, PAYLOAD, 10_000, f"--workers={len(hosts)}", f"--shards={len(shard_hosts)}"
        )
        self._workers = [
            stack.enter_context(Process(lab.on(host, [*worker, f"--rank={rank}"])))
            for rank, host in enumerate(hosts)
        ]

    def next_rounds(self, count: int) -> list[float]:
        """Returns the seconds of the next `count` rounds to end."""
        now = time.time()

        def since() -> list[Round]:
            output = "".join(worker.output() for worker in self._workers)
            rounds = finished_rounds(output, len(self._workers))
            return [each for each in rounds if each.end_s > now]

        self._workers[0].wait_until(lambda: len(since()) >= count, period_s=0.1)
        return [each.seconds for each in since()[:count]]

    def carried_to_leaf1(self) -> dict[str, int]:
        return {
            each["from"]: each["bytes"]
            for each in self.lab.counters()
            if each["to"] == "leaf1" and each["from"].startswith("spine")
        }

    def busy_spine(self) -> str:
        """Returns the busiest spine. Slowing one that all flows hash past would show nothing."""
        carried = self.carried_to_leaf1()
        return max(carried, key=carried.__getitem__)

    def set_rate(self, spine: str, bps: float) -> None:
        run(self.lab.command("link", "leaf1", spine, f"--rate={bps / 1e6:g}Mbps"))

    def seconds_until_used(self, spine: str) -> float:
        """Waits for a round to use the spine. A probe's burst is far less than the 2 MiB here."""
        began = time.monotonic()
        while time.monotonic() < began + 60:
            before = self.carried_to_leaf1()[spine]
            self.next_rounds(1)
            if self.carried_to_leaf1()[spine] - before > 2 * MIB:
                break
        return time.monotonic() - began


@contextmanager
def running(bench: Bench, fabric: Fabric, op: str, shard_hosts: list[str]) -> Iterator[Job]:
    with bench.lab(fabric) as lab, ExitStack() as stack:
        job = Job(bench, lab, stack, op, shard_hosts)
        job.next_rounds(2)
        yield job


def around_fault(name: str, healthy: list[float], rounds: list[float]) -> Samples:
    return {
        f"{name} healthy": healthy,
        f"{name} slow rounds": [sum(each > SLOW_ROUND * RELAYS.t0() for each in rounds)],
        name: [mean(rounds[ROUNDS_TO_SETTLE:])],
    }


def slow_link(bench: Bench, name: str, fabric: Fabric, op: str, shard_hosts: list[str]) -> Samples:
    with running(bench, fabric, op, shard_hosts) as job:
        healthy, spine = job.next_rounds(2), job.busy_spine()
        job.set_rate(spine, fabric.spine_bps / 10)
        samples = around_fault(name, healthy, job.next_rounds(ROUNDS_TO_SETTLE + SETTLED_ROUNDS))
        job.set_rate(spine, fabric.spine_bps)
        return samples | {f"{name} back": [job.seconds_until_used(spine)]}


def shared_link(bench: Bench) -> Samples:
    with running(bench, RELAYS, "allreduce", ["ps0"]) as job:
        healthy = job.next_rounds(2)
        half = f"--rate={RELAYS.spine_bps / 2e6:g}Mbps"
        with Process(job.lab.command("traffic", job.busy_spine(), "leaf1", half)):
            return around_fault(
                "shared", healthy, job.next_rounds(ROUNDS_TO_SETTLE + SETTLED_ROUNDS)
            )


def calm(bench: Bench, name: str, **variables: str) -> Samples:
    """Counts derated links on a healthy fabric. Each stays so for seconds, so polling sees it."""
    hosts = REFERENCE.in_rack_order()
    worker = bench.worker("allreduce", CALM_SIZE, CALM_ROUNDS, f"--workers={len(hosts)}")
    with bench.lab(REFERENCE, **variables) as lab, ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.enter_context(Process([sys.executable, "-c", SPINNER]))
        stack.enter_context(Process(lab.on("ps0", [bench.banyan, "server"])))
        workers = [
            stack.enter_context(Process(lab.on(host, [*worker, f"--rank={rank}"])))
            for rank, host in enumerate(hosts)
        ]
        derated = set()
        while not workers[0].ended():
            links = lab.status()["links"]
            derated |= {(each["from"], each["to"]) for each in links if each["derated_from_bps"]}
            time.sleep(0.5)
        output = "".join(each.finish() for each in workers)
    return {name: round_times(output, len(hosts), CALM_ROUNDS), f"{name} derated": [len(derated)]}


def measure(bench: Bench) -> Samples:
    return (
        slow_link(bench, "relays", RELAYS, "allreduce", ["ps0"])
        | slow_link(bench, "plain pull", PLAIN, "pull", ["ps0"])
        | slow_link(bench, "plain allreduce", PLAIN, "allreduce", PLAIN.in_rack_order())
        | shared_link(bench)
        | calm(bench, "calm")
        | calm(bench, "calm off", BANYAN_NO_STEERING="1")
    )


def tables(figures: Figures) -> str:
    t0 = RELAYS.t0()
    against_healthy = [
        figure(label, figures[name] / figures[f"{name} healthy"], " ×", at_most=1.2)
        for name, label in {
            "plain pull": "No relays: a pull, against the healthy fabric's",
            "plain allreduce": "No relays: an all-reduce, against the healthy fabric's",
            "shared": "With relays, and other traffic on half of the link: the same",
        }.items()
    ]
    back = max(figures["plain pull back"], figures["plain allreduce back"])
    return table(
        [
            figure(
                "With relays: slow rounds", figures["relays slow rounds"], "", at_most=5, digits=0
            ),
            timing("An all-reduce after those", figures["relays"], t0, at_most=SLOW_ROUND),
            figure(
                "From its recovery to its use", figures["relays back"], " s", at_most=30, digits=0
            ),
            *against_healthy[:2],
            figure("No relays: from its recovery to its use", back, " s", at_most=30, digits=0),
            against_healthy[2],
            figure(
                "A healthy fabric: links derated", figures["calm derated"], "", at_most=0, digits=0
            ),
            figure(
                "Its round, against one with `--no-steering`",
                figures["calm"] / figures["calm off"],
                " ×",
                at_most=1.02,
                digits=3,
            ),
        ]
    )


CASE = Case(
    "A slow link",
    "8 scattered workers move 16 MiB under three spines of half a host's rate, so any two can "
    "carry a whole round. The busiest link from a spine to one leaf falls to a tenth. Times are "
    f"the mean of the {SETTLED_ROUNDS} rounds after the first {ROUNDS_TO_SETTLE}. The healthy "
    f"fabric is the reference one, with {CALM_ROUNDS:,} rounds of 512 KiB while other programs "
    "take half of the processors in bursts, and its times are medians.",
    measure,
    tables,
)
