"""One job's round time on shaped links, against T0 and against the peers."""

from dataclasses import replace

from lab.benchmark.bench import ROUNDS, SLOW_ROUNDS, Bench
from lab.benchmark.fabric import MIB, REFERENCE, THIN_SPINES, Fabric
from lab.benchmark.report import Case, Row, figure, table, timing
from lab.benchmark.results import Figures, Samples

T0 = REFERENCE.t0()
PEERS = {"gloo": "Gloo", "mpi": "Open MPI, default", "mpi best": "Open MPI, best algorithm"}


def measure_reference(bench: Bench) -> Samples:
    unicast = bench.time_banyan(REFERENCE, "pull", "--routing=unicast", rounds=SLOW_ROUNDS)
    slow_broadcast = {"broadcast": SLOW_ROUNDS, "allreduce": ROUNDS}
    return {
        **{op: bench.time_banyan(REFERENCE, op) for op in ("pull", "allreduce", "step")},
        "unicast pull": unicast,
        **bench.time_gloo("gloo", REFERENCE, slow_broadcast),
        **bench.time_mpi("mpi", REFERENCE, slow_broadcast, best=False),
        **bench.time_mpi("mpi best", REFERENCE, dict.fromkeys(slow_broadcast, ROUNDS), best=True),
    }


def reference_table(times: Figures) -> str:
    best_peer = min(times[f"{peer} allreduce"] for peer in PEERS)
    return table(
        [
            timing("Banyan `pull`", times["pull"], T0, at_most=1.08),
            timing("Banyan `pull`, `--routing unicast`", times["unicast pull"], T0),
            *(
                timing(f"{PEERS[peer]}: broadcast", times[f"{peer} broadcast"], T0)
                for peer in PEERS
            ),
            timing("Banyan `allreduce`", times["allreduce"], T0, at_most=1.12),
            timing("Banyan `step`", times["step"], T0, at_most=1.12),
            *(
                timing(f"{PEERS[peer]}: all-reduce", times[f"{peer} allreduce"], T0)
                for peer in PEERS
            ),
            figure(
                "`pull` against unicast", times["unicast pull"] / times["pull"], " ×", at_least=7.5
            ),
            *(
                figure(f"`{op}` against the best peer", best_peer / times[op], " ×", at_least=1.6)
                for op in ("allreduce", "step")
            ),
        ]
    )


REFERENCE_CASE = Case(
    "The reference fabric",
    "2 spines, 4 leaves, 8 workers in rack order and a shard on the first leaf, with relays on all "
    "switches. Links have 200 Mbit/s and the payload is 16 MiB, so T0 is 671 ms.",
    measure_reference,
    reference_table,
)

WIDE = Fabric(spines=8, leaves=8, hosts_per_leaf=4, host_bps=50e6, spine_bps=50e6)
WIDE_PAYLOAD = 4 * MIB


def measure_wide(bench: Bench) -> Samples:
    return {
        "pull": bench.time_banyan(WIDE, "pull", size=WIDE_PAYLOAD),
        "unicast": bench.time_banyan(
            WIDE, "pull", "--routing=unicast", size=WIDE_PAYLOAD, rounds=SLOW_ROUNDS
        ),
    }


def wide_table(times: Figures) -> str:
    t0 = WIDE.t0(WIDE_PAYLOAD)
    return table(
        [
            timing("Banyan `pull`", times["pull"], t0),
            timing("Banyan `pull`, `--routing unicast`", times["unicast"], t0),
            figure("`pull` against unicast", times["unicast"] / times["pull"], " ×", at_least=29),
        ]
    )


WIDE_CASE = Case(
    "32 workers",
    "8 spines, 8 leaves and 32 workers, with relays on all switches. Links have 50 Mbit/s and the "
    "payload is 4 MiB, so T0 is 671 ms. An idle link lets 128 KiB through at once, which is 3% of "
    "the payload.",
    measure_wide,
    wide_table,
)


def measure_thin_spines(bench: Bench) -> Samples:
    return {
        "allreduce": bench.time_banyan(THIN_SPINES, "allreduce"),
        **bench.time_gloo("gloo", THIN_SPINES, {"allreduce": SLOW_ROUNDS}),
        **bench.time_mpi("mpi best", THIN_SPINES, {"allreduce": SLOW_ROUNDS}, best=True),
    }


def thin_spines_table(times: Figures) -> str:
    own, gloo = times["allreduce"], times["gloo allreduce"]
    return table(
        [
            timing("Banyan `allreduce`", own, T0, at_most=1.2),
            timing("Gloo", gloo, T0),
            timing(PEERS["mpi best"], times["mpi best allreduce"], T0),
            figure("`allreduce` against Gloo", gloo / own, " ×", at_least=3),
        ]
    )


THIN_SPINES_CASE = Case(
    "Spine links at half rate",
    "The reference fabric with 100 Mbit/s between leaves and spines, so that a host's rate needs "
    "both spines.",
    measure_thin_spines,
    thin_spines_table,
)


def measure_no_relays(bench: Bench) -> Samples:
    samples: Samples = {}
    for rate, with_relays in {"full": REFERENCE, "half": THIN_SPINES}.items():
        fabric = replace(with_relays, relays="none")
        hosts = fabric.scattered()
        samples |= {
            f"{rate} pull": bench.time_banyan(fabric, "pull", hosts=hosts),
            f"{rate} allreduce": bench.time_banyan(
                fabric, "allreduce", hosts=hosts, shard_hosts=hosts
            ),
            **bench.time_gloo(f"{rate} gloo", fabric, {"allreduce": SLOW_ROUNDS}),
            **bench.time_gloo(f"{rate} scattered gloo", fabric, {"allreduce": SLOW_ROUNDS}, hosts),
        }
    return samples


def no_relays_table(times: Figures) -> str:
    rows: list[Row] = []
    for rate, pull_target, allreduce_target in (("full", 1.15, 1.95), ("half", 1.2, 2.1)):
        rows += [
            (rate, *timing(what, times[f"{rate} {name}"], T0, target))
            for what, name, target in (
                ("Banyan `pull`, one shard on a spare host", "pull", pull_target),
                ("Banyan `allreduce`, a shard beside each worker", "allreduce", allreduce_target),
                ("Gloo all-reduce, ranks scattered", "scattered gloo allreduce", None),
                ("Gloo all-reduce, ranks in rack order", "gloo allreduce", None),
            )
        ]
    return table(rows, ("Spine rate", "What", "Measured", "Target", "Met"))


NO_RELAYS_CASE = Case(
    "Without relays",
    "The reference fabric with switches that only route. Banyan's ranks are scattered, so that no "
    "two neighbours share a rack.",
    measure_no_relays,
    no_relays_table,
)


def measure_tensors(bench: Bench) -> Samples:
    return {
        "bfloat16": bench.time_banyan(REFERENCE, "allreduce", "--dtype=bfloat16"),
        "buckets": bench.time_banyan(REFERENCE, "allreduce", "--buckets=150"),
    }


def tensors_table(times: Figures) -> str:
    return table(
        [
            timing("`allreduce` of bfloat16", times["bfloat16"], T0, at_most=1.15),
            timing("`allreduce` of float32 in 150 buckets", times["buckets"], T0, at_most=1.15),
        ]
    )


TENSORS_CASE = Case(
    "Half precision and buckets",
    "The reference fabric. Each payload is 16 MiB in all.",
    measure_tensors,
    tensors_table,
)


PLAIN_SWITCHES = replace(REFERENCE, spine_bps=4 * REFERENCE.host_bps, relays="none")
# Each number of spare hosts has the most that an all-reduce may take, in T0.
SPARE_HOSTS = {8: 1.08, 4: 1.38}


def measure_spare_hosts(bench: Bench) -> Samples:
    samples: Samples = {}
    for spare in SPARE_HOSTS:
        fabric = replace(PLAIN_SWITCHES, spare_hosts=spare)
        hosts = [f"ps{index}" for index in range(spare)]
        if spare < fabric.workers:
            hosts += fabric.in_rack_order()
        samples[f"{spare} spare"] = bench.time_banyan(fabric, "allreduce", shard_hosts=hosts)
    return samples | bench.time_gloo("gloo", PLAIN_SWITCHES, {"allreduce": ROUNDS})


def spare_hosts_table(times: Figures) -> str:
    t0 = PLAIN_SWITCHES.t0()
    rows = [
        timing(f"Banyan with {spare} spare hosts", times[f"{spare} spare"], t0, at_most=most)
        for spare, most in SPARE_HOSTS.items()
    ]
    return table([*rows, timing("Gloo, ranks in rack order", times["gloo allreduce"], t0)])


SPARE_HOSTS_CASE = Case(
    "Spare hosts",
    "An all-reduce of 16 MiB among 8 workers, on switches that only route. Hosts' links have "
    "200 Mbit/s, and the spines have room to spare. Each spare host has a shard, and where there "
    "are 4, so has each worker's host.",
    measure_spare_hosts,
    spare_hosts_table,
)
