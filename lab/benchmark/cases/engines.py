"""What one engine of a relay, a shard and a worker moves, and how evenly four share the work."""

from lab.benchmark.bench import Bench, RunningLab, peer
from lab.benchmark.cases.resources import RACK
from lab.benchmark.fabric import MIB
from lab.benchmark.processes import Process, by_subcommand, cpu_seconds, cpu_seconds_by_thread
from lab.benchmark.report import Case, figure, table
from lab.benchmark.results import Figures, Samples

SIZE = 64 * MIB
# Each load has the first argument of the process that is measured, and the job's compression.
LOADS = {
    "A relay that sums and copies": ("relay", "none"),
    "A shard that steps": ("server", "none"),
    "A worker that compresses with top-k": ("-m", "topk:0.01"),
}


def start_job(bench: Bench, **variables: str) -> Process:
    program = peer("loads", "tensor", str(SIZE // 4), "100000")
    command = bench.job(RACK.unshaped(), RACK.in_rack_order(), program)
    return Process(command, bench.python_package() | variables)


def await_work(job: Process, shard_s: float) -> None:
    """Waits until the job's shard has used `shard_s` seconds of CPU time."""

    def used_s() -> float:
        return sum(map(cpu_seconds, by_subcommand(job.pid).get("server", [])))

    job.wait_until(lambda: used_s() >= shard_s, period_s=0.2)


def busiest_share(bench: Bench, role: str, compression: str) -> float:
    with start_job(bench, BANYAN_IO_THREADS="4", BANYAN_COMPRESSION=compression) as job:
        await_work(job, 0.5)
        pid = by_subcommand(job.pid)[role][0]
        before = cpu_seconds_by_thread(pid)
        await_work(job, 2)
        after = cpu_seconds_by_thread(pid)
    used = [seconds - before.get(thread, 0) for thread, seconds in after.items()]
    return max(used) / sum(used)


def measure(bench: Bench) -> Samples:
    return {name: [busiest_share(bench, *load)] for name, load in LOADS.items()}


def tables(shares: Figures) -> str:
    return table([figure(name, 100 * shares[name], "%", at_most=35, digits=0) for name in LOADS])


CASE = Case(
    "Engines",
    "The busiest thread's share of its process's CPU time, with `--io-threads 4`. Three workers "
    "step 64 MiB through one relay on unshaped links, in a program that does nothing else.",
    measure,
    tables,
)

# Each role has the first argument of its process.
ROLES = {"A worker": "-m", "A shard that steps with SGD": "server", "A relay": "relay"}


def measure_cores(bench: Bench) -> Samples:
    with start_job(bench, BANYAN_IO_THREADS="1") as job:
        lab = RunningLab(bench.banyan, job.pid)

        def totals(shard_s: float) -> dict[str, float]:
            await_work(job, shard_s)
            members = by_subcommand(job.pid)
            sent = sum(link["bytes"] for link in lab.counters() if link["from"] == "ps0")
            return {"bytes": sent} | {name: cpu_seconds(members[ROLES[name]][0]) for name in ROLES}

        before, after = totals(0.5), totals(2.5)
    gigabits = 8 * (after["bytes"] - before["bytes"]) / 1e9
    return {name: [gigabits / (after[name] - before[name])] for name in ROLES}


def cores_table(rates: Figures) -> str:
    rows = [(name, f"{rates[name]:.1f} Gbit/s") for name in ROLES]
    return table(rows, ("Process", "For each core"))


CORES_CASE = Case(
    "What a core moves",
    "Three workers step 64 MiB through one relay, over TCP on unshaped links. A rate is that of "
    "the model, which each of a process's links carries in both directions at once. The relay has "
    "four links. CPU time includes the kernel's work in the process's system calls.",
    measure_cores,
    cores_table,
)
