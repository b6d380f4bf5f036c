"""Links that are fast enough for the cost of a byte to decide."""

import json
from dataclasses import replace

from lab.benchmark.bench import Bench, peer
from lab.benchmark.fabric import KIB, MIB, REFERENCE
from lab.benchmark.processes import Command, run
from lab.benchmark.report import Case, duration, figure, size_text, table, timing, verdict
from lab.benchmark.results import Figures, Samples

GIGABIT = replace(REFERENCE, host_bps=1e9, spine_bps=1e9)
FABRICS = {"gigabit": GIGABIT, "unshaped": REFERENCE.unshaped()}
ROUNDS = 9


def measure(bench: Bench) -> Samples:
    samples: Samples = {}
    for name, fabric in FABRICS.items():
        samples[name] = bench.time_banyan(fabric, "allreduce", rounds=ROUNDS)
        samples |= bench.time_gloo(f"{name} gloo", fabric, {"allreduce": ROUNDS})
    return samples


def tables(times: Figures) -> str:
    gloo = {name: times[f"{name} gloo allreduce"] for name in FABRICS}
    return table(
        [
            timing("Banyan at 1 Gbit/s", times["gigabit"], GIGABIT.t0(), at_most=1.2),
            timing("Gloo at 1 Gbit/s", gloo["gigabit"], GIGABIT.t0()),
            figure("Speed against Gloo's", gloo["gigabit"] / times["gigabit"], " ×", at_least=1.55),
            duration("Banyan on unshaped links", times["unshaped"]),
            duration("Gloo on unshaped links", gloo["unshaped"]),
        ]
    )


CASE = Case(
    "Fast links",
    "An all-reduce of 16 MiB on the reference fabric, with relays. At 1 Gbit/s, T0 is 134 ms.",
    measure,
    tables,
)

SIZES = (4, KIB, 16 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB)
RANKS = (2, 4)


def measure_sizes(bench: Bench) -> Samples:
    samples: Samples = {}
    variables = bench.python_package() | {"GLOO_SOCKET_IFNAME": "lo"}
    for ranks in RANKS:
        program = peer("sizes", *map(str, SIZES))
        command: Command = [bench.banyan, "run", f"-n{ranks}", "--", *program]
        medians = json.loads(run(command, variables).splitlines()[-1])
        samples |= {f"{ranks} {name}": [seconds] for name, seconds in medians.items()}
    return samples


def sizes_table(times: Figures) -> str:
    rows = []
    for size in SIZES:
        row = [size_text(size) if size >= KIB else f"{size} B"]
        for ranks in RANKS:
            ours, theirs = (times[f"{ranks} {name} {size}"] for name in ("banyan", "gloo"))
            row += [f"{ours * 1e6:,.0f} µs", f"{theirs * 1e6:,.0f} µs", verdict(ours <= theirs)]
        rows.append(row)
    columns = [(f"Banyan, {ranks} ranks", "Gloo", "No slower") for ranks in RANKS]
    return table(rows, ("Size", *(name for each in columns for name in each)))


SIZES_CASE = Case(
    "From 4 bytes to 64 MiB",
    "All-reduces from Python, one after another, over TCP on loopback with one shard. The same "
    "processes run Banyan and Gloo in turn.",
    measure_sizes,
    sizes_table,
)
