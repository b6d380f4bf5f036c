"""Jobs whose scheduler has no topology file, and hosts with several cards."""

from dataclasses import replace
from statistics import median

from lab.benchmark.bench import Bench
from lab.benchmark.fabric import PAYLOAD, THIN_SPINES, Network, Rails, ThreeTiers
from lab.benchmark.processes import run
from lab.benchmark.report import Case, Row, figure, table, timing, verdict
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import round_times

PLAIN = replace(THIN_SPINES, relays="none")
FABRICS: dict[str, tuple[Network, list[str]]] = {
    "Routed": (PLAIN, []),
    "Bridged": (replace(PLAIN, spines=1, spine_bps=PLAIN.host_bps), ["--bridged"]),
    "Three tiers": (ThreeTiers(PLAIN.host_bps), []),
}
SHARD_HOSTS = {"pull": "ps0", "allreduce": "gpu[0-7]"}
ROUNDS = 5
ROUTED_TARGETS = {"pull": 1.2, "allreduce": 2.1}
AGAINST_FILE = 1.15
RAIL_BPS = 100e6


def time_job(
    bench: Bench, network: Network, op: str, hosts: list[str], *flags: str, rounds: int = ROUNDS
) -> list[float]:
    command = bench.job(network, hosts, bench.worker(op, PAYLOAD, rounds), *flags)
    return round_times(run(command), len(hosts), rounds)


def first_round_at(bench: Bench, network: Network, *flags: str) -> float:
    """Returns the seconds from a small job's first worker's start to its first round's end."""
    script = f"date +%s.%N; {bench.banyan} worker bench --size=4 --rounds=1 >&2; date +%s.%N"
    command = bench.job(network, PLAIN.scattered(), ["sh", "-c", script], *flags)
    times = list(map(float, run(command).split()))
    return max(times) - min(times)


def measure(bench: Bench) -> Samples:
    samples: Samples = {}
    hosts = PLAIN.scattered()
    for name, (network, flags) in FABRICS.items():
        for op, shard_hosts in SHARD_HOSTS.items():
            own = [*flags, f"--shard-hosts={shard_hosts}"]
            samples[f"{name} {op} file"] = time_job(bench, network, op, hosts, *own, rounds=3)
            samples[f"{name} {op}"] = time_job(bench, network, op, hosts, *own, "--hide-topology")
        told = first_round_at(bench, network, *flags)
        samples[f"{name} delay"] = [
            first_round_at(bench, network, *flags, "--hide-topology") - told
        ]
    return samples


def tables(times: Figures) -> str:
    t0 = PLAIN.t0()
    rows: list[Row] = []
    for name in FABRICS:
        for op in SHARD_HOSTS:
            told, learned = times[f"{name} {op} file"] / t0, times[f"{name} {op}"] / t0
            most = ROUTED_TARGETS[op] if name == "Routed" else AGAINST_FILE * told
            delay = f"{times[f'{name} delay']:.1f} s" if op == "pull" else ""
            cells = (f"{told:.2f} × T0", f"{learned:.2f} × T0", f"≤ {most:.2f} × T0")
            rows.append((name, f"`{op}`", *cells, verdict(learned <= most), delay))
    header = (
        "Fabric",
        "Round",
        "With the file",
        "With none",
        "Target",
        "Met",
        "Delay at the start",
    )
    return table(rows, header)


CASE = Case(
    "No topology file",
    "8 workers, scattered over 4 racks of plain switches, move 16 MiB. Hosts' links have "
    "200 Mbit/s, and so have a rack's and a pod's uplinks together. A pull has one shard on a "
    "spare host, and an all-reduce one beside each worker. Times with no file are the median of "
    f"rounds 2 to {ROUNDS + 1}.",
    measure,
    tables,
)


def measure_rails(bench: Bench) -> Samples:
    hosts = [f"gpu{index}" for index in range(Rails.HOSTS)]
    flags = ["--shard-hosts=" + ",".join(hosts)]
    runs = {"one": (1, flags), "three": (3, flags), "no file": (3, [*flags, "--hide-topology"])}
    return {
        name: [median(time_job(bench, Rails(cards, RAIL_BPS), "allreduce", hosts, *own, rounds=3))]
        for name, (cards, own) in runs.items()
    }


def rails_tables(times: Figures) -> str:
    t0 = 8 * PAYLOAD / RAIL_BPS
    return table(
        [
            timing("One card", times["one"], t0),
            timing("Three cards", times["three"], t0),
            figure("Their speed against one's", times["one"] / times["three"], " ×", at_least=2.7),
            figure("The same with no file", times["one"] / times["no file"], " ×", at_least=2.7),
        ]
    )


RAILS_CASE = Case(
    "Several cards",
    "4 workers with a shard each all-reduce 16 MiB over TCP. Each card has 100 Mbit/s and a switch "
    "of its own, and T0 is that of one card.",
    measure_rails,
    rails_tables,
)
