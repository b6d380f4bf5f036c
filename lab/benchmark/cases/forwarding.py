"""Switches that replicate in the kernel, beside relays that copy. This case needs root."""

import os
import time
from bisect import bisect_left
from contextlib import ExitStack

from lab.benchmark.bench import ROUNDS, Bench, RunningLab
from lab.benchmark.fabric import PAYLOAD, REFERENCE
from lab.benchmark.processes import BenchmarkError, Process, idle_seconds, run
from lab.benchmark.report import Case, Row, figure, table, timing, verdict
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import finished_rounds, round_times

# Rank 0 stores new parameters before each pull. Beside the shard, those cross no switch.
HOSTS = ["ps0", *REFERENCE.in_rack_order()]
LOSSES = {"0.1%": 1000, "1%": 100, "5%": 20}
LINKS = {"At 200 Mbit/s": (REFERENCE, PAYLOAD), "Unshaped": (REFERENCE.unshaped(), 4 * PAYLOAD)}


def lose(lab: RunningLab, one_in: int, offload: bool) -> None:
    """Drops packets at each worker, independently of the others."""
    if not offload:
        script = "for link in $(ip -br link | grep -o '^link[0-9]*'); do "
        run(lab.on("ps0", ["sh", "-c", script + "ip link set $link gso_max_segs 1; done"]))
    rules = (
        "add table ip loss; add chain ip loss in { type filter hook input priority 0; }; "
        f"add rule ip loss in udp dport 7401 numgen random mod {one_in} == 0 drop"
    )
    for host in HOSTS[1:]:
        run(lab.on(host, ["nft", rules]))


def reading(clock: list[tuple[float, float]], at: float) -> float:
    """Interpolates between the two nearest samples, which are pairs of a time and a value."""
    after = bisect_left(clock, at, 1, len(clock) - 1, key=lambda sample: sample[0])
    (start, low), (end, high) = clock[after - 1], clock[after]
    return low + (high - low) * (at - start) / (end - start)


def pulls(bench: Bench, lab: RunningLab, name: str, size: int, count: int) -> Samples:
    worker = bench.worker("pull", size, count, f"--workers={len(HOSTS)}")
    commands = [lab.on(host, [*worker, f"--rank={rank}"]) for rank, host in enumerate(HOSTS)]
    with ExitStack() as stack:
        server = stack.enter_context(Process(lab.on("ps0", [bench.banyan, "server"])))
        ranks = [stack.enter_context(Process(command)) for command in commands]

        clock: list[tuple[float, float]] = []

        def sample() -> bool:
            now = time.time()
            clock.append((now, now * (os.cpu_count() or 1) - idle_seconds()))
            return ranks[0].ended()

        ranks[0].wait_until(sample, period_s=0.02)
        output = "".join(rank.finish() for rank in ranks)
        server.finish()
    # Between rounds, workers make and check their data.
    rounds = finished_rounds(output, len(HOSTS))
    used_s = sum(reading(clock, each.end_s) - reading(clock, each.start_s) for each in rounds)
    workers = lab.status()["ended_jobs"][-1]["workers"][1:]
    least = min(each.get("datagrams", {}).get("received_bytes", 0) for each in workers)
    if ("user" in name) == (least >= size * count):
        raise BenchmarkError(f"{name}: a worker got {least} bytes by datagram")
    delivered_gb = size * len(rounds) * len(workers) / 1e9
    times = round_times(output, len(HOSTS), count)
    return {f"{name} round": times, f"{name} s/GB": [used_s / delivered_gb]}


def measure(bench: Bench) -> Samples:
    if os.geteuid() != 0:
        raise BenchmarkError("forwarding in the kernel needs root")
    samples: Samples = {}
    for links, (fabric, size) in LINKS.items():
        for forwarding in ("user", "kernel"):
            with bench.lab(fabric, BANYAN_FORWARDING=forwarding) as lab:
                samples |= pulls(bench, lab, f"{links} {forwarding}", size, 3 * ROUNDS)
    for loss, one_in in LOSSES.items():
        for offload in (True, False):
            with bench.lab(REFERENCE, BANYAN_FORWARDING="kernel") as lab:
                lose(lab, one_in, offload)
                samples |= pulls(bench, lab, f"{loss} {offload}", PAYLOAD, ROUNDS)
    return samples


def cost_row(figures: Figures, links: str) -> Row:
    user, kernel = (figures[f"{links} {each} s/GB"] for each in ("user", "kernel"))
    return (
        links,
        f"{user:.2f} s",
        f"{kernel:.2f} s",
        f"{kernel / user:.2f}",
        verdict(kernel <= user / 2),
    )


def tables(figures: Figures) -> str:
    t0 = REFERENCE.t0()
    rows = [
        timing("Relays that copy", figures["At 200 Mbit/s user round"], t0),
        timing("Kernels that replicate", figures["At 200 Mbit/s kernel round"], t0, 1.1),
    ]
    for offload, what in ((True, "batches"), (False, "single datagrams")):
        for loss in LOSSES:
            limit = 1.3 if loss == "1%" else None
            seconds = figures[f"{loss} {offload} round"]
            rows.append(timing(f"The same, losing {loss} of {what}", seconds, t0, limit))
    speedup = figures["Unshaped user round"] / figures["Unshaped kernel round"]
    rows.append(figure("Kernels against relays, on unshaped links", speedup, " ×"))
    header = ("CPU time for a GB delivered", "Relays", "Kernels", "Ratio", "At most 0.5")
    return f"{table(rows)}\n\n{table([cost_row(figures, links) for links in LINKS], header)}"


CASE = Case(
    "Forwarding in the kernel",
    "`pull` of 16 MiB on the reference fabric, and of 64 MiB on unshaped links. nftables drops at "
    "each worker independently: either whole batches of up to 64 KiB, as segmentation offload "
    "delivers them, or single datagrams with offload off. CPU time is the whole machine's during "
    "the rounds, so it includes the shard, the workers and the emulated links.",
    measure,
    tables,
)
