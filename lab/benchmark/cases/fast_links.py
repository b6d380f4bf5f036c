"""Links that are fast enough for the cost of a byte to decide."""

import json
from dataclasses import replace

from lab.benchmark.bench import Bench, RunningLab, peer
from lab.benchmark.fabric import GIGABIT, KIB, MIB, PAYLOAD, REFERENCE, Fabric
from lab.benchmark.probe import PROBE, run_probe, tree_over
from lab.benchmark.processes import Command, Process, run
from lab.benchmark.report import (
    Case,
    Row,
    duration,
    figure,
    milliseconds,
    size_text,
    table,
    timing,
    verdict,
)
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import round_times

FABRICS = {
    "500 Mbit/s": replace(REFERENCE, host_bps=5e8, spine_bps=5e8),
    "1 Gbit/s": GIGABIT,
    "2 Gbit/s": replace(REFERENCE, host_bps=2e9, spine_bps=2e9),
    "Unshaped": REFERENCE.unshaped(),
}
SYSTEMS = {
    "spare": "Banyan, plain switches and 8 spare hosts",
    "relays": "Banyan, relays",
    "probe": "The probe",
    "gloo allreduce": "Gloo",
}
ROUNDS = 9


def measure(bench: Bench) -> Samples:
    samples: Samples = {}
    for name, fabric in FABRICS.items():
        samples[f"{name} relays"] = bench.time_banyan(fabric, "allreduce", rounds=ROUNDS)
        with bench.lab(replace(fabric, relays="none")) as lab:
            probed = run_probe(bench, lab, tree_over(fabric), "allreduce", PAYLOAD, ROUNDS)
        samples[f"{name} probe"] = probed.rounds_s
        samples |= bench.time_gloo(f"{name} gloo", fabric, {"allreduce": ROUNDS})
        plain = replace(fabric, relays="none", spare_hosts=8, spine_bps=2 * fabric.host_bps)
        spares = [f"ps{index}" for index in range(plain.spare_hosts)]
        samples[f"{name} spare"] = bench.time_banyan(
            plain, "allreduce", rounds=ROUNDS, shard_hosts=spares
        )
    return samples


def tables(times: Figures) -> str:
    rates = [
        (
            name,
            "" if name == "Unshaped" else milliseconds(fabric.t0()),
            *(milliseconds(times[f"{name} {system}"]) for system in SYSTEMS),
        )
        for name, fabric in FABRICS.items()
    ]
    gigabit = times["1 Gbit/s relays"]
    speedup = times["1 Gbit/s gloo allreduce"] / gigabit
    slowdown = times["Unshaped relays"] / times["Unshaped probe"]
    targets = [
        timing("With relays at 1 Gbit/s", gigabit, FABRICS["1 Gbit/s"].t0(), at_most=1.2),
        figure("Its speed against Gloo's", speedup, " ×", at_least=1.55),
        figure("Its time on unshaped links, against the probe's", slowdown, " ×", at_most=1.25),
    ]
    return table(rates, ("Links", "T0", *SYSTEMS.values())) + "\n\n" + table(targets)


CASE = Case(
    "Fast links",
    "An all-reduce of 16 MiB among the reference fabric's 8 workers, in rack order.",
    measure,
    tables,
    [PROBE],
)

FAR = Fabric(spines=1, leaves=1, hosts_per_leaf=1, relays="none").unshaped()
FAR_SIZE = 64 * MIB
FAR_ROUNDS = 5
ROUND_TRIPS_MS = (50, 100)
# Linux's defaults hold any one connection to 4 MiB for each round trip.
LARGE_BUFFERS = """cd /proc/sys/net/ipv4
echo 4096 131072 67108864 | tee tcp_rmem >tcp_wmem
echo 0 >tcp_slow_start_after_idle"""


def time_far_worker(bench: Bench, lab: RunningLab) -> list[float]:
    worker = bench.worker("allreduce", FAR_SIZE, FAR_ROUNDS, "--rank=0", "--workers=1")
    with Process(lab.on("ps0", [bench.banyan, "server"])):
        return round_times(run(lab.on("gpu0", worker)), 1, FAR_ROUNDS)


def measure_far(bench: Bench) -> Samples:
    samples: Samples = {}
    for trip in ROUND_TRIPS_MS:
        with bench.lab(FAR) as lab:
            run(lab.command("link", "gpu0", "leaf0", f"--delay={trip / 2}ms"))
            for host in ("ps0", "gpu0"):
                run(lab.on(host, ["sh", "-ec", LARGE_BUFFERS]))
            samples[f"{trip} banyan"] = time_far_worker(bench, lab)
            echo = run_probe(bench, lab, {"gpu0": "ps0"}, "allreduce", FAR_SIZE, FAR_ROUNDS)
            samples[f"{trip} echo"] = echo.rounds_s
    return samples


def far_table(times: Figures) -> str:
    rows: list[Row] = []
    for trip in ROUND_TRIPS_MS:
        ours, echo = times[f"{trip} banyan"], times[f"{trip} echo"]
        rows += [
            duration(f"Banyan, with {trip} ms of round trip", ours),
            duration("A raw TCP echo of the same bytes", echo),
            figure("Banyan's time against that", ours / echo, " ×", at_most=1.25),
        ]
    return table(rows)


FAR_CASE = Case(
    "Long round trips",
    "One worker all-reduces 64 MiB with a shard beyond a delayed link, at default settings. Both "
    "hosts allow TCP buffers of 64 MiB, and keep their congestion windows while idle.",
    measure_far,
    far_table,
    [PROBE],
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
