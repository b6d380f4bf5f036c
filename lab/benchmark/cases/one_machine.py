"""`banyan run` beside Gloo, with no lab and so no network but loopback."""

from lab.benchmark.bench import Bench, collectives, peer_times
from lab.benchmark.fabric import MIB
from lab.benchmark.processes import Command, run
from lab.benchmark.report import Case, duration, figure, table
from lab.benchmark.results import Figures, Samples
from lab.benchmark.rounds import round_times

WORKERS = 4
SIZE = 64 * MIB
ROUNDS = 7


def measure(bench: Bench) -> Samples:
    def launch(command: Command, shards: int = 1) -> str:
        job: Command = [bench.banyan, "run", f"-n{WORKERS}", f"--shards={shards}", "--", *command]
        return run(job, {"GLOO_SOCKET_IFNAME": "lo"})

    rounds = {"allreduce": ROUNDS}
    samples = peer_times("gloo", launch(collectives("gloo", SIZE, rounds)), WORKERS, rounds)
    for transport in ("auto", "tcp"):
        output = launch(bench.worker("allreduce", SIZE, ROUNDS, f"--transport={transport}"))
        samples[transport] = round_times(output, WORKERS, ROUNDS)
    output = launch(bench.worker("allreduce", SIZE, ROUNDS, "--transport=tcp"), WORKERS)
    samples["shards"] = round_times(output, WORKERS, ROUNDS)
    return samples


def tables(times: Figures) -> str:
    gloo = times["gloo allreduce"]
    return table(
        [
            duration("Banyan `allreduce`", times["auto"]),
            duration("Banyan `allreduce`, `--transport tcp`", times["tcp"]),
            duration("The same with a shard for each worker", times["shards"]),
            duration("Gloo on loopback", gloo),
            figure("Banyan's speed against Gloo's", gloo / times["auto"], " ×", at_least=1.5),
            figure("Its time over TCP against Gloo's", times["tcp"] / gloo, " ×", at_most=1.35),
            figure(
                "Its speed with a shard for each worker", gloo / times["shards"], " ×", at_least=1.3
            ),
        ]
    )


CASE = Case("One machine", "`banyan run` with 4 workers, one shard and 64 MiB.", measure, tables)
