"""The CPU time and memory of Banyan's processes."""

from contextlib import ExitStack

from lab.benchmark.bench import SLOW_ROUNDS, Bench
from lab.benchmark.fabric import MIB, PAYLOAD, REFERENCE, Fabric
from lab.benchmark.processes import (
    BenchmarkError,
    Process,
    by_subcommand,
    cpu_seconds,
    peak_memory,
)
from lab.benchmark.report import Case, Row, figure, size_text, table, timing
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import round_times

RACK = Fabric(spines=1, leaves=1, hosts_per_leaf=3, relays="leaves")
RELAY_MEMORY_MIB = 128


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
    return {
        **relay_costs(bench, "shaped", RACK, PAYLOAD, rounds=11),
        **relay_costs(bench, "unshaped", RACK.unshaped(), 4 * PAYLOAD, rounds=11),
    }


def memory_row(what: str, size: float, at_most: float | None) -> Row:
    return figure(what, size / MIB, " MiB", at_most=at_most, digits=0)


def relay_table(figures: Figures) -> str:
    shaped, unshaped = figures["shaped s/GB"], figures["unshaped s/GB"]
    memory = max(figures["shaped memory"], figures["unshaped memory"])
    return table(
        [
            figure("CPU time for a GB received, at 200 Mbit/s", shaped, " s", at_most=2.5),
            figure("The same on unshaped links", unshaped, " s", at_most=2.5),
            figure("What one core receives and forwards, unshaped", 8 / unshaped, " Gbit/s"),
            memory_row("Peak resident memory", memory, RELAY_MEMORY_MIB),
        ]
    )


RELAY_CASE = Case(
    "A relay's cost",
    "One relay copies pulls to three children over TCP: 16 MiB on shaped links and 64 MiB on "
    "unshaped ones. Its CPU time includes the kernel's work in its system calls.",
    measure_relay,
    relay_table,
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
