"""How evenly four engines share the work of a relay, a shard and a worker."""

from lab.benchmark.bench import Bench
from lab.benchmark.cases.resources import RACK
from lab.benchmark.fabric import MIB
from lab.benchmark.processes import Process, by_subcommand, cpu_seconds_by_thread
from lab.benchmark.report import Case, figure, table
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import finished_rounds

SIZE = 64 * MIB
ROUNDS = 12
# Each has the process that is measured, and the job's compression.
LOADS = {
    "A relay that sums and copies": ("relay", "none"),
    "A shard that steps": ("server", "none"),
    "A worker that compresses with top-k": ("worker", "topk:0.01"),
}


def busiest_share(bench: Bench, role: str, compression: str) -> float:
    hosts = RACK.in_rack_order()
    worker = bench.worker("step", SIZE, 10 * ROUNDS, f"--compression={compression}")
    with Process(bench.job(RACK.unshaped(), hosts, worker), {"BANYAN_IO_THREADS": "4"}) as job:

        def seconds_after(rounds: int) -> dict[int, float]:
            job.wait_until(lambda: len(finished_rounds(job.output(), len(hosts))) >= rounds)
            return cpu_seconds_by_thread(by_subcommand(job.pid)[role][0])

        before, after = seconds_after(1), seconds_after(1 + ROUNDS)
    used = [seconds - before.get(thread, 0) for thread, seconds in after.items()]
    return max(used) / sum(used)


def measure(bench: Bench) -> Samples:
    return {name: [busiest_share(bench, *load)] for name, load in LOADS.items()}


def tables(shares: Figures) -> str:
    return table([figure(name, 100 * shares[name], "%", at_most=35, digits=0) for name in LOADS])


CASE = Case(
    "Engines",
    "The busiest thread's share of its process's CPU time, with `--io-threads 4`. Three workers "
    "step 64 MiB through one relay on unshaped links. A worker's threads include its program's.",
    measure,
    tables,
)
