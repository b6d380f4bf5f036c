"""Runs probe.cc, the bare program that shows what the kernel allows, on a fabric's nodes."""

from contextlib import ExitStack
from dataclasses import dataclass

from lab.benchmark.bench import Bench, RunningLab
from lab.benchmark.fabric import Fabric
from lab.benchmark.processes import Process
from lab.benchmark.rounds import round_times

PROBE = "//lab/benchmark:probe"


@dataclass(frozen=True)
class ProbeRun:
    rounds_s: list[float]
    cpu_s: dict[str, float]  # Each node's time includes the round that warms up.


def tree_over(fabric: Fabric) -> dict[str, str]:
    """Gives each node its parent, from ps0 through the first leaf and the first spine."""
    parents = {"leaf0": "ps0"}
    if fabric.leaves > 1:
        parents |= {"spine0": "leaf0"} | {f"leaf{n}": "spine0" for n in range(1, fabric.leaves)}
    hosts = enumerate(fabric.in_rack_order())
    return parents | {host: f"leaf{index // fabric.hosts_per_leaf}" for index, host in hosts}


def run_probe(
    bench: Bench, lab: RunningLab, parents: dict[str, str], op: str, size: int, rounds: int
) -> ProbeRun:
    children = {node: list(parents.values()).count(node) for node in ("ps0", *parents)}
    with ExitStack() as stack:
        processes = {}
        for rank, (node, count) in enumerate(children.items()):
            words = [op, size, rounds + 1, rank, count, *([parents[node]] if rank else [])]
            command = lab.on(node, [bench.program(PROBE), *map(str, words)])
            processes[node] = stack.enter_context(Process(command))
        outputs = {node: process.finish() for node, process in processes.items()}
    return ProbeRun(
        round_times("".join(outputs.values()), list(children.values()).count(0), rounds),
        {node: float(output.split()[-1]) for node, output in outputs.items()},
    )
