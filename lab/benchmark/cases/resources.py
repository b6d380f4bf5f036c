"""The CPU time and memory of Banyan's processes."""

from contextlib import ExitStack
from dataclasses import replace

from lab.benchmark.bench import SLOW_ROUNDS, Bench
from lab.benchmark.fabric import MIB, PAYLOAD, REFERENCE, Fabric
from lab.benchmark.probe import PROBE, run_probe, tree_over
from lab.benchmark.processes import (
    BenchmarkError,
    Process,
    by_subcommand,
    cpu_seconds,
    peak_memory,
)
from lab.benchmark.report import Case, Row, figure, size_text, table, timing, verdict
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import round_times

RACK = Fabric(spines=1, leaves=1, hosts_per_leaf=3, relays="leaves")
RELAY_MEMORY_MIB = 128
RELAY_ROUNDS = 7
RELAY_LOADS = {
    "200 Mbit/s": (RACK, PAYLOAD),
    "1 Gbit/s": (replace(RACK, host_bps=1e9), 4 * PAYLOAD),
    "Unshaped": (RACK.unshaped(), 4 * PAYLOAD),
}


def relay_costs(bench: Bench, name: str, fabric: Fabric, size: int, rounds: int) -> Samples:
    # Rank 0 stores new parameters before each pull. Beside the shard, those bypass the relay.
    hosts = ["ps0", *fabric.in_rack_order()]
    worker = bench.worker("pull", size, rounds, "--transport=tcp", f"--workers={len(hosts)}")
    with bench.lab(fabric) as lab, ExitStack() as stack:
        (relay,) = by_subcommand(lab.pid)["relay"]
        before_s = cpu_seconds(relay)
        commands = [
            *(lab.on(host, [*worker, f"--rank={rank}"]) for rank, host in enumerate(hosts)),
            lab.on("ps0", [bench.banyan, "server"]),
        ]
        for process in [stack.enter_context(Process(command)) for command in commands]:
            process.finish()
        used_s = cpu_seconds(relay) - before_s
        received = size * (rounds + 1)
        for end, copies in (("to", 1), ("from", 3)):
            crossed = sum(link["bytes"] for link in lab.counters() if link[end] == "leaf0")
            if not copies <= crossed / received < copies + 0.3:
                raise BenchmarkError(f"{crossed / received:.2f} copies went {end} the relay")
        return {f"{name} s/GB": [used_s / (received / 1e9)], f"{name} memory": [peak_memory(relay)]}


def measure_relay(bench: Bench) -> Samples:
    samples: Samples = {}
    for name, (fabric, size) in RELAY_LOADS.items():
        samples |= relay_costs(bench, name, fabric, size, RELAY_ROUNDS)
        with bench.lab(replace(fabric, relays="none")) as lab:
            probed = run_probe(bench, lab, tree_over(fabric), "pull", size, RELAY_ROUNDS)
        samples[f"{name} probe"] = [probed.cpu_s["leaf0"] / (size * (RELAY_ROUNDS + 1) / 1e9)]
    return samples


def memory_row(what: str, size: float, at_most: float | None) -> Row:
    return figure(what, size / MIB, " MiB", at_most=at_most, digits=0)


def relay_table(figures: Figures) -> str:
    costs = []
    for name in RELAY_LOADS:
        ours, probe = figures[f"{name} s/GB"], figures[f"{name} probe"]
        ratio = ours / probe
        costs.append(
            (name, f"{ours:.2f} s", f"{probe:.2f} s", f"{ratio:.2f}", verdict(ratio <= 1.25))
        )
    header = ("Links", "CPU time for a GB received", "The probe's", "Ratio", "At most 1.25")
    memory = max(figures[f"{name} memory"] for name in RELAY_LOADS)
    peak = memory_row("Peak resident memory", memory, RELAY_MEMORY_MIB)
    dearest = max(figures[f"{name} s/GB"] for name in RELAY_LOADS)
    bound = figure("CPU time for a GB received, at its highest", dearest, " s", at_most=2.5)
    return table(costs, header) + "\n\n" + table([bound, peak])


RELAY_CASE = Case(
    "A relay's cost",
    "One relay copies pulls to three children over TCP: 16 MiB at 200 Mbit/s, and 64 MiB on faster "
    "links. Its CPU time includes the kernel's work in its system calls.",
    measure_relay,
    relay_table,
    [PROBE],
)

SIZES = (PAYLOAD, 10 * PAYLOAD)
ROLES = {"relay": "a relay", "server": "the shard", "worker": "a worker"}


def costs_at(bench: Bench, size: int) -> Samples:
    hosts = REFERENCE.in_rack_order()
    peaks = dict.fromkeys(ROLES, 0)
    with Process(bench.job(REFERENCE, hosts, bench.worker("allreduce", size, SLOW_ROUNDS))) as job:

        def sample() -> bool:
            members = by_subcommand(job.pid)
            for role in ROLES:
                peaks[role] = max([peaks[role], *map(peak_memory, members.get(role, []))])
            return job.ended()

        job.wait_until(sample, period_s=0.3)
        times = round_times(job.output(), len(hosts), SLOW_ROUNDS)
    return {f"{size} round": times} | {f"{size} {role}": [peaks[role]] for role in ROLES}


def measure_scale(bench: Bench) -> Samples:
    return {name: values for size in SIZES for name, values in costs_at(bench, size).items()}


def scale_table(figures: Figures) -> str:
    rows: list[Row] = []
    for size in SIZES:
        rows.append(
            (size_text(size), *timing("A round", figures[f"{size} round"], REFERENCE.t0(size)))
        )
        for role, who in ROLES.items():
            limit = RELAY_MEMORY_MIB if role == "relay" else None
            row = memory_row(f"Peak memory of {who}", figures[f"{size} {role}"], limit)
            rows.append((size_text(size), *row))
    return table(rows, ("Payload", "What", "Measured", "Target", "Met"))


SCALE_CASE = Case(
    "Ten times the payload",
    "`allreduce` on the reference fabric. Memory is resident, in the largest process of its kind, "
    "and a worker's includes its own tensor.",
    measure_scale,
    scale_table,
)
