"""How evenly four engines share the work of a relay, a shard and a worker."""

from lab.benchmark.bench import Bench, peer
from lab.benchmark.cases.resources import RACK
from lab.benchmark.fabric import MIB
from lab.benchmark.processes import Process, by_subcommand, cpu_seconds, cpu_seconds_by_thread
from lab.benchmark.report import Case, figure, table
from lab.benchmark.results import Figures, Samples

SIZE = 64 * MIB
# Each has the first argument of the process that is measured, and the job's compression.
LOADS = {
    "A relay that sums and copies": ("relay", "none"),
    "A shard that steps": ("server", "none"),
    "A worker that compresses with top-k": ("-m", "topk:0.01"),
}


def busiest_share(bench: Bench, role: str, compression: str) -> float:
    hosts = RACK.in_rack_order()
    program = peer("loads", "tensor", str(SIZE // 4), "100000")
    variables = {"BANYAN_IO_THREADS": "4", "BANYAN_COMPRESSION": compression}
    command = bench.job(RACK.unshaped(), hosts, program)
    with Process(command, bench.python_package() | variables) as job:

        def once_the_shard_has_used(seconds: float) -> dict[int, float]:
            def shards() -> list[int]:
                return by_subcommand(job.pid).get("server", [])

            job.wait_until(lambda: sum(map(cpu_seconds, shards())) >= seconds, period_s=0.2)
            return cpu_seconds_by_thread(by_subcommand(job.pid)[role][0])

        before, after = once_the_shard_has_used(0.5), once_the_shard_has_used(2)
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
