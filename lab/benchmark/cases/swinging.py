"""Adaptive compression on a link whose rate swings without the scheduler's knowledge."""

import math
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from statistics import mean

from lab.benchmark.bench import Bench
from lab.benchmark.fabric import MIB, Fabric
from lab.benchmark.processes import BenchmarkError, Process, run
from lab.benchmark.report import Case, Row, table, verdict
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import round_times

FABRIC = Fabric(spines=1, leaves=1, hosts_per_leaf=4, host_bps=330e6, relays="leaves")
SIZE = 4 * MIB
STEPS = 100
COMPUTE_S = 0.1
STEP_S = 0.3
LATE_S = 1.15 * STEP_S


def mbps_at(step: int) -> float:
    return 180 + 150 * math.cos(2 * math.pi * step / STEPS)


def has_reported(worker: Process, rounds: int) -> bool:
    return worker.output().count("\n") >= rounds


def swing(bench: Bench, name: str, *flags: str) -> Samples:
    """The rate changes while the workers make their next data, between timed parts."""
    hosts = FABRIC.in_rack_order()
    options = [f"--workers={len(hosts)}", f"--compute={COMPUTE_S}", *flags]
    command = bench.worker("step", SIZE, STEPS, *options)
    totals = []
    with bench.lab(FABRIC) as lab, ExitStack() as stack:
        stack.enter_context(Process(lab.on("ps0", [bench.banyan, "server"])))
        workers = [
            stack.enter_context(Process(lab.on(host, [*command, f"--rank={rank}"])))
            for rank, host in enumerate(hosts)
        ]
        for step in range(STEPS + 1):
            workers[0].wait_until(partial(has_reported, workers[0], step + 1), period_s=0.005)
            rate = f"--rate={mbps_at(step):.1f}Mbps"
            run([bench.banyan, "lab", "link", f"--lab={lab.pid}", "ps0", "leaf0", rate])
            totals.append(sum(link["bytes"] for link in lab.counters() if "ps0" in link.values()))
        times = round_times("".join(worker.finish() for worker in workers), len(hosts), STEPS)
    sizes = [float(after - before) for before, after in pairwise(totals)]
    return {
        f"{name} seconds": times,
        f"{name} bytes": sizes,
        f"{name} volume": [sum(sizes)],
        f"{name} in time": [mean(time <= LATE_S for time in times)],
        f"{name} slowest": [max(times)],
    }


def measure(bench: Bench) -> Samples:
    adaptive = swing(bench, "adaptive", "--compression=adaptive", f"--step-time={STEP_S}")
    # An entry takes three bytes. The shard sends twice the density, and receives the union of the
    # workers' entries; the benchmark's tensors are so alike that it is about as much again.
    wanted = adaptive["adaptive volume"][0]
    density = wanted / STEPS / (SIZE / 4 * 3 * 4)
    for _ in range(3):
        fixed = swing(bench, "fixed", f"--compression=topk:{density:.4f}")
        ratio = fixed["fixed volume"][0] / wanted
        if abs(ratio - 1) < 0.05:
            return adaptive | fixed | {"density": [density]}
        density /= ratio
    raise BenchmarkError("no fixed ratio came within 5% of the adaptive run's volume")


def tables(figures: Figures) -> str:
    names = {"adaptive": "`adaptive`", "fixed": f"`topk:{figures['density']:.3f}`"}
    rows: list[Row] = [
        (
            label,
            f"{figures[f'{name} volume'] / MIB:.0f} MiB",
            f"{figures[f'{name} slowest'] / STEP_S:.2f} × the target",
            f"{figures[f'{name} in time']:.0%}",
            verdict(figures[f"{name} in time"] >= 0.95) if name == "adaptive" else "",
        )
        for name, label in names.items()
    ]
    header = ("Compression", "Volume", "Slowest step", "Steps within 1.15 ×", "At least 95%")
    return f"![Bandwidth, bytes and step time](swinging.svg)\n\n{table(rows, header)}"


CASE = Case(
    "A link that swings",
    "4 workers and a shard under one relay, on links that the topology gives as 330 Mbit/s. Over "
    f"{STEPS} steps of 4 MiB, the shard's link swings down to 30 Mbit/s and back. A step computes "
    f"for {COMPUTE_S} s and should take {STEP_S} s. Volume is the kernel's count for that link, "
    "both ways. Its samples may straddle two steps.",
    measure,
    tables,
)
